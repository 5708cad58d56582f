// The only code that reads a mapped segment.
#pragma once

#include <cstddef>

#include "common/types.h"

namespace shuffled {

// Takes over SIGBUS for the process. Call it before the first copy.
void install_copy_guard();

// False if the file behind `from` was truncated or could not be read. May block on the disk.
[[nodiscard]] bool guarded_copy(void* to, Bytes from);

}  // namespace shuffled
