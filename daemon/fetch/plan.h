// What a client has asked to fetch.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "daemon/peer/patience.h"
#include "daemon/store/app_key.h"
#include "daemon/window/window.h"

namespace shuffled {

struct FetchPlan {
  struct Source {
    Location location;
    std::uint32_t map_count = 0;
    Cursor resume_at;
    // The reader has a part of its next batch already.
    bool is_being_read = false;
  };

  AppKey app;
  ShuffleId shuffle;
  PartitionRange partitions;
  std::vector<Source> sources;
  // Those of all sources, in order.
  std::vector<std::uint64_t> map_ids;
  // Empty, or one for each map id.
  std::vector<std::uint64_t> commit_ids;
  Cursor resume_at;
  // Whether sources may take turns between blocks.
  bool any_order = false;
  // For each batch. 0 means no limit.
  std::chrono::milliseconds timeout{};
  RetryFor retry_for;
  // May be null.
  std::shared_ptr<Window> window;
  // Random. Its failure is logged under this.
  std::uint64_t id = 0;
};

Status check_plan(const FetchPlan& plan);

}  // namespace shuffled
