#pragma once

#include <map>
#include <memory>
#include <ranges>
#include <vector>

#include "common/threads.h"
#include "daemon/store/segment.h"

namespace shuffled {

// Segments that nothing needs, until they are unlinked. Safe to use from any thread.
class Leftovers {
 public:
  // From here on retry() sees to it, should the caller hang before it gets to unlink().
  void add(const std::shared_ptr<Segment>& segment) {
    const Lock lock(mutex_);
    is_reported_.try_emplace(segment, false);
  }

  // One that the disk could not read at the start stays until what it belongs to is removed.
  void add_unread(std::shared_ptr<Segment> segment) {
    const Lock lock(mutex_);
    unread_.push_back(std::move(segment));
  }

  // `what` is a removal's. Only a file's name can say whether it is a part of that.
  std::vector<std::shared_ptr<Segment>> take_unread(const std::string& what) {
    std::vector<std::shared_ptr<Segment>> taken;
    const Lock lock(mutex_);
    std::erase_if(unread_, [&](const auto& segment) {
      const bool is_named = segment->path.filename().string().starts_with(what + "-");
      if (is_named) taken.push_back(segment);
      return is_named;
    });
    return taken;
  }

  // Unlinks it now, or fails and keeps it for retry().
  Status unlink(const std::shared_ptr<Segment>& segment) {
    Status unlinked = unlink_segment(*segment);
    const Lock lock(mutex_);
    if (unlinked) {
      is_reported_.erase(segment);
    } else {
      is_reported_.try_emplace(segment, false);
    }
    return unlinked;
  }

  // Returns the ids of those that resist for the first time.
  std::vector<std::uint64_t> retry() {
    std::vector<std::uint64_t> resisting;
    for (const auto& segment : all()) {
      if (unlink(segment)) continue;
      const Lock lock(mutex_);
      if (!std::exchange(is_reported_[segment], true)) resisting.push_back(segment->id);
    }
    return resisting;
  }

 private:
  struct ByPath {
    bool operator()(const std::shared_ptr<Segment>& one,
                    const std::shared_ptr<Segment>& other) const {
      return one->path < other->path;
    }
  };

  std::vector<std::shared_ptr<Segment>> all() {
    const Lock lock(mutex_);
    return std::ranges::to<std::vector>(std::views::keys(is_reported_));
  }

  Mutex mutex_;
  std::map<std::shared_ptr<Segment>, bool, ByPath> is_reported_ SHUFFLED_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Segment>> unread_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
