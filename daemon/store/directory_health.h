#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "daemon/base/progress.h"

namespace shuffled {

// A directory that fails takes no new output while another will. One that hangs is not touched at
// all. Safe to use from any thread.
class DirectoryHealth : public Suspect {
 public:
  bool is_hung() const { return stuck_threads.load(std::memory_order_relaxed) > 0; }
  bool is_well() const { return !has_failed_ && !is_hung(); }

  // Why it is set aside, or empty.
  std::string problem() const {
    if (is_hung()) return "its disk has not answered within the 'disk_timeout' setting";
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  // Empty once it works again.
  void set_failure(std::string failure) {
    const std::scoped_lock lock(mutex_);
    has_failed_ = !failure.empty();
    failure_ = std::move(failure);
  }

  // True if the problem has come or gone since the last call.
  bool take_news() {
    const bool is_well_now = is_well();
    return was_well_.exchange(is_well_now) != is_well_now;
  }

  // Of its file system. They are kept here, since asking for them can hang.
  std::atomic<std::uint64_t> free_bytes = 0;
  std::atomic<std::uint64_t> total_bytes = 0;

 private:
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> was_well_ = true;
  // Guards failure_.
  mutable std::mutex mutex_;
  std::string failure_;
};

}  // namespace shuffled
