#include "daemon/config/capacity.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "daemon/base/cgroups.h"

namespace shuffled {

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
  for (const std::filesystem::path& cgroup : cgroups_with("memory", root)) {
    capacity.memory_limit = std::min(capacity.memory_limit, memory_limit_of(cgroup));
  }
  for (const std::filesystem::path& cgroup : cgroups_with("cpu", root)) {
    // A cgroup has the files of version 2, or those of version 1.
    for (const auto& [quota, period] :
         {std::pair(limit_in(cgroup / "cpu.max"), limit_in(cgroup / "cpu.max", 1)),
          std::pair(limit_in(cgroup / "cpu.cfs_quota_us"),
                    limit_in(cgroup / "cpu.cfs_period_us"))}) {
      if (quota && period) {
        capacity.cores = std::min(capacity.cores, (*quota + *period - 1) / *period);
      }
    }
  }
  return capacity;
}

}  // namespace shuffled
