#include "daemon/base/cgroups.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <string>

#include "common/posix.h"

namespace shuffled {
namespace {

// In lines of "NAME NUMBER".
std::optional<std::uint64_t> figure_in(std::string_view text, std::string_view name) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.starts_with(name)) continue;
    const std::vector<std::string_view> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    std::uint64_t figure = 0;
    if (words.size() > 1 && words[0] == name && absl::SimpleAtoi(words[1], &figure)) return figure;
  }
  return std::nullopt;
}

// What it is charged for besides the cache of files.
std::uint64_t pinned_in(const std::filesystem::path& cgroup) {
  const std::optional<std::size_t> in_version_2 = limit_in(cgroup / "memory.current");
  const std::uint64_t used =
      in_version_2 ? *in_version_2 : limit_in(cgroup / "memory.usage_in_bytes").value_or(0);
  const std::string figures = read_file(cgroup / "memory.stat").value_or("");
  const std::string prefix = in_version_2 ? "" : "total_";
  const std::uint64_t files = figure_in(figures, prefix + "active_file").value_or(0) +
                              figure_in(figures, prefix + "inactive_file").value_or(0);
  return used - std::min(used, files);
}

}  // namespace

std::vector<std::filesystem::path> cgroups_with(std::string_view controller,
                                                const std::filesystem::path& root) {
  std::vector<std::filesystem::path> cgroups;
  const std::string memberships = read_file(root / "proc/self/cgroup").value_or("");
  // Each line is "ID:CONTROLLERS:PATH". That of version 2 names no controllers.
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> names = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && !std::ranges::contains(names, controller)) continue;
    cgroups.push_back(root / "sys/fs/cgroup" / fields[1]);
    for (const std::filesystem::path& step : std::filesystem::path(fields[2]).relative_path()) {
      cgroups.push_back(cgroups.back() / step);
    }
  }
  return cgroups;
}

std::optional<std::size_t> limit_in(const std::filesystem::path& file, std::size_t word) {
  const std::vector<std::string> words = absl::StrSplit(read_file(file).value_or(""), ' ');
  std::size_t limit = 0;
  if (word < words.size() && absl::SimpleAtoi(words[word], &limit)) return limit;
  return std::nullopt;
}

std::size_t memory_limit_of(const std::filesystem::path& cgroup) {
  std::size_t limit = SIZE_MAX;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    limit = std::min(limit, limit_in(cgroup / name).value_or(SIZE_MAX));
  }
  return limit;
}

std::uint64_t page_cache_room(const std::filesystem::path& root) {
  const std::string machine = read_file(root / "proc/meminfo").value_or("");
  const std::uint64_t ram = figure_in(machine, "MemTotal:").value_or(UINT32_MAX) * kKiB;
  std::uint64_t room = figure_in(machine, "MemAvailable:").value_or(UINT32_MAX) * kKiB;
  for (const std::filesystem::path& cgroup : cgroups_with("memory", root)) {
    const std::uint64_t limit = memory_limit_of(cgroup);
    if (limit < ram) room = std::min(room, limit - std::min(limit, pinned_in(cgroup)));
  }
  return room;
}

}  // namespace shuffled
