// Decides when segments are merged, and which. docs/architecture.md gives the reasons.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "daemon/store/registry.h"

namespace shuffled {

// How large the page cache of a directory can grow. It has no bound if the files are in memory.
std::uint64_t cache_room_for(const DataDirectory& directory);

struct MergeRules {
  std::function<std::uint64_t(const DataDirectory&)> cache_room = cache_room_for;
  // A disk reads this much at about its full rate. Smaller blocks are merged into runs as long.
  std::uint64_t good_read = 128 * kKiB;
  // Fewer blocks in a run would not repay the work.
  std::uint64_t fewest_blocks = 4;
  // How long a shuffle must have been left alone before its last outputs are merged, if it is not
  // being read.
  Clock::duration quiet = std::chrono::minutes(1);
};

struct MergePlan {
  std::shared_ptr<Shuffle> shuffle;
  SegmentLabel label;
  std::shared_ptr<Account> account;
  // They are sealed, in one directory, and were written under one node id.
  std::vector<std::shared_ptr<Segment>> sources;
  // What the page cache can spare for it.
  std::uint64_t cache_bytes = 0;
  // If not, what it writes would push its own sources out.
  bool stays_in_cache = true;
  // How much the shuffle may grow meanwhile, for the next merge to find its sources in memory.
  std::uint64_t most_growth = 0;
};

// It may seal segments for a later call. It sets `cache_room` whenever it has measured that.
std::optional<MergePlan> plan_merge(const std::vector<AppSnapshot>& apps,
                                    const DataDirectory& directory, std::size_t directory_count,
                                    const MergeRules& rules,
                                    std::atomic<std::uint64_t>& cache_room);

}  // namespace shuffled
