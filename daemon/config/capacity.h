// What the machine, and the limits that this process runs under, leave to the daemon.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

namespace shuffled {

struct Capacity {
  // Those that it may run on, or as many as its cgroups give it time for.
  std::size_t cores = 1;
  std::size_t ram = 0;
  // The lowest of its cgroups.
  std::size_t memory_limit = SIZE_MAX;
  // The hard limit, to which the daemon raises the soft one.
  std::size_t descriptors = 0;
  std::size_t mappings = 0;

  // `root` holds proc and sys.
  static Capacity current(const std::filesystem::path& root = "/");
};

}  // namespace shuffled
