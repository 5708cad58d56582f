// The seam at the disks is the system calls themselves, which the linker sends here.
#pragma once

#include <cstddef>

#include "tests/sim/scheduler.h"

extern "C" int __real_open(const char* path, int flags, ...);

namespace shuffled::sim {

// While one lives, the calls go straight to the kernel. Nothing may wait meanwhile.
class Unsimulated {
 public:
  Unsimulated() { ++depth; }
  Unsimulated(const Unsimulated&) = delete;
  Unsimulated& operator=(const Unsimulated&) = delete;
  ~Unsimulated() { --depth; }

  static inline int depth = 0;
};

std::size_t descriptors_of(const Process& process);
std::size_t file_mappings_of(const Process& process);
// As the kernel does when it dies, which frees its locks.
void close_descriptors_of(const Process& process);

}  // namespace shuffled::sim
