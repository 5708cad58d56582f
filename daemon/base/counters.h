#pragma once

#include <atomic>
#include <cstdint>

namespace shuffled {

using Counter = std::atomic<std::uint64_t>;

// Counts itself for as long as it lives.
class Counted {
 public:
  explicit Counted(Counter& counter) : counter_(counter) { ++counter_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() {
    if (--counter_ == 0) counter_.notify_all();
  }

 private:
  Counter& counter_;
};

// Blocks until nothing is Counted any more.
inline void wait_for_zero(const Counter& counter) {
  while (const std::uint64_t count = counter) counter.wait(count);
}

}  // namespace shuffled
