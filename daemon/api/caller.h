#pragma once

#include <sys/types.h>

#include <cstdint>

#include "daemon/store/app_key.h"

namespace shuffled {

// Which limit on clients a connection is past.
enum class Excess : std::uint8_t { kNone, kOfUser, kOfNode };

// Who is on the other end of a connection, as the kernel reports it.
struct Caller {
  Uid uid = 0;
  pid_t pid = 0;
  // Never repeats within one run of the daemon.
  std::uint64_t connection = 0;
  // Root, or in the administrators' group when it connected.
  bool is_administrator = false;
  Excess excess = Excess::kNone;
  // The machine's uptime when it connected.
  std::uint64_t connected_at_ms = 0;
};

}  // namespace shuffled
