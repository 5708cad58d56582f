// Runs the store's merges, one at a time in each data directory, in steps on the disk writers.
#pragma once

#include <deque>
#include <memory>

#include "daemon/base/statistics.h"
#include "daemon/loop/blocking_pool.h"
#include "daemon/store/store.h"

namespace shuffled {

// Safe to use from any thread.
class Merger {
 public:
  Merger(Store& store, Loops& loops, DiskThreads& disk, Counters& counters);

  // Starts those that are due.
  void wake();
  // For each output, before it is written. It holds a shuffle's publishers back while they outrun
  // its merge, or their bytes would be written, read back and written again.
  Task<> keep_pace(Loop& loop, const Shuffle& shuffle);

  // Gives up those under way, and starts no more.
  void stop() { is_stopping_ = true; }
  void wait() const { wait_for_zero(running_); }

 private:
  struct Lane {
    const DataDirectory& directory;
    std::atomic<bool> is_busy = false;
    // The one that is being merged, and the size that it may reach meanwhile.
    std::atomic<const Shuffle*> shuffle = nullptr;
    std::atomic<std::uint64_t> most_bytes = 0;
  };

  bool is_outrun_by(const Shuffle& shuffle) const;
  Task<> serve(Loop& loop, Lane& lane, std::unique_ptr<Counted> counted);
  Task<Status> carry_out(Loop& loop, Lane& lane, std::shared_ptr<Merge> merge);

  Store& store_;
  Loops& loops_;
  DiskThreads& disk_;
  Counters& counters_;
  std::deque<Lane> lanes_;
  std::atomic<std::uint64_t> published_when_woken_ = 0;
  Counter running_ = 0;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace shuffled
