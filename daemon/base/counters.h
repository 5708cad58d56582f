#pragma once

#include <atomic>
#include <cstdint>
#include "common/threads.h"

namespace shuffled {

using Counter = std::atomic<std::uint64_t>;

// Counts itself for as long as it lives.
class Counted {
 public:
  explicit Counted(Counter& counter) : counter_(counter) { ++counter_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --counter_; }

 private:
  Counter& counter_;
};

// Blocks until nothing is Counted any more. It polls, so it is for a stop only.
inline void wait_for_zero(const Counter& counter) {
  while (counter > 0) sleep_for(std::chrono::milliseconds(1));
}

}  // namespace shuffled
