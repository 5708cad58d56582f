// Where requests spend their time. All of it is safe to use from any thread.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "common/clock.h"
#include "daemon/base/counters.h"

namespace shuffled {

// A histogram of durations.
struct Latencies {
  static constexpr std::array kUpperSeconds{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                            0.025,  0.05,    0.1,    0.25,  1.0,    5.0,   30.0};

  void add(std::chrono::nanoseconds time) {
    const double seconds = std::chrono::duration<double>(time).count();
    ++counts[std::ranges::lower_bound(kUpperSeconds, seconds) - kUpperSeconds.begin()];
    nanoseconds += time.count();
  }

  // The last is for all that took longer.
  std::array<Counter, kUpperSeconds.size() + 1> counts;
  Counter nanoseconds;
};

struct Stage {
  // In the stage for as long as it lives.
  class Step {
   public:
    explicit Step(Stage& stage) : stage_(stage) { ++stage_.active; }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() {
      stage_.finished.add(Clock::now() - began_);
      --stage_.active;
    }

   private:
    Stage& stage_;
    Clock::time_point began_ = Clock::now();
  };

  Counter active;
  Latencies finished;
};

}  // namespace shuffled
