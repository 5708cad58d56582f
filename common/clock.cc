#include "common/clock.h"

#include <ctime>

namespace shuffled {

Clock::time_point Clock::now() { return std::chrono::steady_clock::now(); }

std::chrono::nanoseconds uptime() {
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds unix_time() { return std::chrono::system_clock::now().time_since_epoch(); }

}  // namespace shuffled
