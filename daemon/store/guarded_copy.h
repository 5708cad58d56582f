// The only code that reads a mapped segment.
#pragma once

#include <cstddef>
#include <span>

#include "common/types.h"
#include "daemon/base/progress.h"

namespace shuffled {

struct MappedCopy {
  void* to = nullptr;
  Bytes from;
  // The disk behind `from`.
  Suspect* disk = nullptr;
};

// Takes over SIGBUS for the process. Call it before the first copy.
void install_copy_guard();

// Returns how many were made before one whose file was truncated or could not be read. Many at once
// are much cheaper than one by one, since their cache misses overlap. May block on a disk.
[[nodiscard]] std::size_t guarded_copies(std::span<const MappedCopy> copies);

[[nodiscard]] inline bool guarded_copy(const MappedCopy& copy) {
  return guarded_copies({&copy, 1}) == 1;
}

}  // namespace shuffled
