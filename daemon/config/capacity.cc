#include "daemon/config/capacity.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "common/posix.h"

namespace shuffled {
namespace {

// Nothing for a file that is absent, and for "max" and "-1", which mean that there is no limit.
std::optional<std::size_t> limit_in(const std::filesystem::path& file, std::size_t word = 0) {
  const std::vector<std::string> words = absl::StrSplit(read_file(file).value_or(""), ' ');
  std::size_t limit = 0;
  if (word < words.size() && absl::SimpleAtoi(words[word], &limit)) return limit;
  return std::nullopt;
}

// A cgroup has the files of version 2, or some of those of version 1.
void obey_cgroup(const std::filesystem::path& cgroup, Capacity& capacity) {
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    capacity.memory_limit =
        std::min(capacity.memory_limit, limit_in(cgroup / name).value_or(SIZE_MAX));
  }
  for (const auto& [quota, period] :
       {std::pair(limit_in(cgroup / "cpu.max"), limit_in(cgroup / "cpu.max", 1)),
        std::pair(limit_in(cgroup / "cpu.cfs_quota_us"), limit_in(cgroup / "cpu.cfs_period_us"))}) {
    if (quota && period)
      capacity.cores = std::min(capacity.cores, (*quota + *period - 1) / *period);
  }
}

}  // namespace

Capacity Capacity::current(const std::filesystem::path& root) {
  constexpr std::size_t kKernelsDefaultMappings = 65530;
  cpu_set_t allowed{};
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  Capacity capacity{
      .cores = static_cast<std::size_t>(
          ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1),
      .ram = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
      .descriptors = files.rlim_max,
      .mappings = limit_in(root / "proc/sys/vm/max_map_count").value_or(kKernelsDefaultMappings)};
  // Each line is "ID:CONTROLLERS:PATH", and a limit may be on any cgroup along that path.
  const std::string memberships = read_file(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::filesystem::path cgroup = root / "sys/fs/cgroup" / fields[1];
    obey_cgroup(cgroup, capacity);
    for (const std::filesystem::path& step : std::filesystem::path(fields[2]).relative_path()) {
      obey_cgroup(cgroup /= step, capacity);
    }
  }
  return capacity;
}

}  // namespace shuffled
