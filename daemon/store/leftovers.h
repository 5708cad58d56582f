#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <vector>

#include "daemon/store/segment.h"

namespace shuffled {

// Segments that nothing needs, until they are unlinked. Safe to use from any thread.
class Leftovers {
 public:
  // From here on retry() sees to it, should the caller hang before it gets to unlink().
  void add(const std::shared_ptr<Segment>& segment) {
    const std::scoped_lock lock(mutex_);
    is_reported_.try_emplace(segment, false);
  }

  // Unlinks it now, or fails and keeps it for retry().
  Status unlink(const std::shared_ptr<Segment>& segment) {
    Status unlinked = unlink_segment(*segment);
    const std::scoped_lock lock(mutex_);
    if (unlinked) {
      is_reported_.erase(segment);
    } else {
      is_reported_.try_emplace(segment, false);
    }
    return unlinked;
  }

  // Returns the ids of those that resist for the first time.
  std::vector<std::uint64_t> retry() {
    std::unique_lock lock(mutex_);
    const auto segments = std::ranges::to<std::vector>(std::views::keys(is_reported_));
    lock.unlock();
    std::vector<std::uint64_t> resisting;
    for (const auto& segment : segments) {
      if (unlink(segment)) continue;
      lock.lock();
      if (!std::exchange(is_reported_[segment], true)) resisting.push_back(segment->id);
      lock.unlock();
    }
    return resisting;
  }

 private:
  // Guards is_reported_.
  std::mutex mutex_;
  std::map<std::shared_ptr<Segment>, bool> is_reported_;
};

}  // namespace shuffled
