#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "daemon/store/segment.h"

namespace shuffled {

// Segments that nothing needs, but whose disks failed or hung. Safe to use from any thread.
class Leftovers {
 public:
  // Unlinks it now, or fails and keeps it for retry().
  Status unlink(std::shared_ptr<Segment> segment) {
    Status unlinked = unlink_segment(*segment);
    if (unlinked) return {};
    const std::scoped_lock lock(mutex_);
    segments_.push_back(std::move(segment));
    return unlinked;
  }

  void retry() {
    std::unique_lock lock(mutex_);
    const auto segments = std::exchange(segments_, {});
    lock.unlock();
    for (const auto& segment : segments) std::ignore = unlink(segment);
  }

 private:
  // Guards segments_.
  std::mutex mutex_;
  std::vector<std::shared_ptr<Segment>> segments_;
};

}  // namespace shuffled
