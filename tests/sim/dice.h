// The simulation's one source of chance.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <random>

#include "common/clock.h"

namespace shuffled::sim {

using namespace std::chrono_literals;

// The standard fixes this engine's numbers, but not its distributions', so those are not used.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next() { return engine_(); }
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }
  std::uint64_t between(std::uint64_t least, std::uint64_t most) {
    return least + below(most - least + 1);
  }
  bool one_in(std::uint64_t count) { return below(count) == 0; }

  // Each power of two is as likely as any other, so both small and large values come up.
  std::uint64_t spread(std::uint64_t least, std::uint64_t most) {
    const std::uint64_t top = most >> below(std::bit_width(most / least));
    return between(std::max(least, top / 2), std::max(least, top));
  }
  Clock::duration spread(Clock::duration least, Clock::duration most) {
    return Clock::duration(spread(least.count(), most.count()));
  }

  auto& pick(auto&& choices) { return *std::next(std::begin(choices), below(std::size(choices))); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace shuffled::sim
