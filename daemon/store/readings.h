// What readers have lately done with one shuffle. Safe to use from any thread.
#pragma once

#include <atomic>

#include "common/clock.h"

namespace shuffled {

class Readings {
 public:
  // True if it was not being read before.
  bool note_read() {
    const Clock::time_point now = Clock::now();
    if (last_.exchange(now) > now - kLately) return false;
    first_ = now;
    return true;
  }
  bool is_being_read() const { return last_.load() > Clock::now() - kLately; }
  // Whether it has been read since `time`, by readers who began then or have long outlasted it.
  bool follow(Clock::time_point time) const {
    return first_.load() > time || last_.load() > time + kLately;
  }

  void note_disk_read() { last_from_disk_ = Clock::now(); }
  bool is_cold() const { return last_from_disk_.load() > Clock::now() - kLately; }

 private:
  static constexpr std::chrono::seconds kLately{1};

  std::atomic<Clock::time_point> first_ = Clock::time_point::min();
  std::atomic<Clock::time_point> last_ = Clock::time_point::min();
  std::atomic<Clock::time_point> last_from_disk_ = Clock::time_point::min();
};

}  // namespace shuffled
