// The only clocks that the daemon reads. The simulation links its own.
#pragma once

#include <chrono>

namespace shuffled {

struct Clock {
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;
  static time_point now();
};

using Deadline = Clock::time_point;

// Since the boot, as /proc gives the start of a process.
std::chrono::nanoseconds uptime();

// Since 1970. It can be set back.
std::chrono::nanoseconds unix_time();

}  // namespace shuffled
