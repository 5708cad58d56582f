#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>

#include "common/error.h"
#include "daemon/store/app_key.h"

namespace shuffled {

// Who is on the other end of a connection, as the kernel reports it.
struct Caller {
  Uid uid = 0;
  pid_t pid = 0;
  // Never repeats within one run of the daemon.
  std::uint64_t connection = 0;

  bool is_administrator() const { return uid == 0; }
};

}  // namespace shuffled
