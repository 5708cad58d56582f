// How large the blocks of a shuffle were when it was last read through this node. A pull takes its
// space before its source has said how much there is, so a good guess saves a round trip.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "daemon/store/app_key.h"

namespace shuffled {

// Safe to use from any thread. It is only a hint, so shuffles may push each other out.
class BlockSizes {
 public:
  using Key = std::uint32_t;

  static Key key_of(const AppKey& app, ShuffleId shuffle) {
    return static_cast<Key>(app.flow() + shuffle.value());
  }

  std::optional<double> find(Key key) const {
    const Entry entry = entries_[key % entries_.size()].load(std::memory_order_relaxed);
    return entry.key == key && entry.bytes > 0 ? std::optional(entry.bytes) : std::nullopt;
  }

  void note(Key key, double bytes) {
    entries_[key % entries_.size()].store({key, static_cast<float>(bytes)},
                                          std::memory_order_relaxed);
  }

 private:
  struct alignas(std::uint64_t) Entry {
    Key key;
    float bytes;
  };

  std::array<std::atomic<Entry>, 256> entries_{};
};

}  // namespace shuffled
