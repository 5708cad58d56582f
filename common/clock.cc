#include "common/clock.h"

namespace shuffled {

Clock::time_point Clock::now() { return std::chrono::steady_clock::now(); }

std::chrono::nanoseconds unix_time() { return std::chrono::system_clock::now().time_since_epoch(); }

}  // namespace shuffled
