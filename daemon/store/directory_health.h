#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "common/threads.h"
#include "daemon/base/progress.h"

namespace shuffled {

// A directory that fails or is full takes no new output while another will. One that hangs is not
// touched at all. Safe to use from any thread.
class DirectoryHealth : public Suspect {
 public:
  static constexpr const char* kHangs =
      "its disk has not answered within the 'disk_timeout' setting";

  bool is_hung() const { return stuck_threads.load(std::memory_order_relaxed) > 0; }
  bool has_failed() const { return has_failed_; }
  bool is_well() const { return !has_failed_ && !is_hung() && room_bytes > 0; }

  // Why it is set aside, or empty.
  std::string problem() const {
    if (is_hung()) return kHangs;
    const Lock lock(mutex_);
    if (failure_.empty() && room_bytes == 0) {
      return "it is full, but for what the 'disk_reserve' setting leaves to other programs";
    }
    return failure_;
  }

  // Empty once it works again.
  void set_failure(std::string failure) {
    const Lock lock(mutex_);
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
  // What the daemon may still take of the free bytes, and what is being written there now.
  std::atomic<std::uint64_t> room_bytes = UINT64_MAX;
  std::atomic<std::uint64_t> claimed_bytes = 0;

 private:
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> was_well_ = true;
  mutable Mutex mutex_;
  std::string failure_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
