// One client's fetch: pulls batches from every source ahead of the reader, and hands them over in
// the order of the request.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/base/statistics.h"
#include "daemon/fetch/space.h"
#include "daemon/loop/blocking_pool.h"
#include "daemon/peer/peer_client.h"
#include "daemon/store/store.h"

namespace shuffled {

struct FetchPlan {
  struct Source {
    Location location;
    std::uint32_t map_count = 0;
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
  // For each batch. 0 means no limit.
  std::chrono::milliseconds timeout{};
  RetryFor retry_for;
  // May be null.
  std::shared_ptr<Window> window;
  // Under which its failure is logged.
  std::uint64_t id = 0;
};

// Belongs to one loop. It never waits for memory that another fetch holds: when it can get none, it
// moves one small inline batch at a time on its own reserve.
class Fetch : public std::enable_shared_from_this<Fetch> {
 public:
  struct Parts {
    Store& store;
    PeerClient& peers;
    DiskThreads& disk;
    // The app's. The fetch keeps it alive.
    Budget& budget;
    Counters& counters;
    std::size_t batch_size;
  };

  struct Batch {
    // Stays the fetch's until release().
    Space* space;
    BatchLayout layout;
    const Location* source;
  };

  static Result<std::shared_ptr<Fetch>> start(Parts parts, Loop& loop, FetchPlan plan);
  Fetch(Parts parts, Loop& loop, FetchPlan plan, Reservation reserve);

  // Waits for the next batch. Call it only while the fetch is not complete.
  Task<Result<Batch>> next();
  // Whether next() would return a batch at once.
  bool has_ready_batch() const;
  bool is_complete() const { return legs_.empty(); }
  // Whether the client still holds a region.
  bool has_lent_regions() const;

  void release(const Space* space);
  // For a client's word, which is checked: false if no batch that was handed over has that region.
  [[nodiscard]] bool release_region(std::uint64_t offset);

  // Starts no more pulls, and makes next() fail with the first such reason.
  void abort(Error reason);

  const FetchPlan& plan() const { return plan_; }

 private:
  struct Pull {
    Space space;
    Cursor from;
    std::optional<BatchLayout> layout;
    std::optional<Status> outcome;
    std::optional<Stage::Step> held_by_reader;

    // The client is not told of an empty batch's region.
    bool is_in_window() const { return space.region() && layout && layout->piece_count > 0; }
  };

  // The part of the fetch that one source serves.
  struct Leg {
    const Location* source;
    bool is_local;
    Cursor next;
    std::uint32_t end_map;
    // The next pull starts where this one ends, so it has to wait until that is announced.
    bool awaits_cursor = false;
    std::size_t maps_per_pull = kMaxMapsPerBatch;
    std::size_t most_bytes = kMaxBatchBytes;
    // This daemon has the same outputs, and serves them if the source is absent.
    bool is_also_here = false;
    // Another takes its place.
    bool is_dropped = false;
    std::deque<std::shared_ptr<Pull>> pulls;

    bool can_pull() const { return !is_dropped && !awaits_cursor && next.map_index < end_map; }
  };

  // What next() keeps while it waits.
  struct Wait {
    Patience patience;
    Clock::time_point began = Clock::now();
    int broken_transfers = 0;
  };

  Selection selection_for(const Leg& leg, std::size_t maps) const;
  Status check_on_head(Wait& wait);
  Task<> recover(Wait& wait, Error error);
  void restart_head();
  void pump();
  std::optional<Space> find_space(std::size_t wanted, std::size_t cap);
  Space inline_space();
  void start_pull(const std::shared_ptr<Leg>& leg, Space space);
  static Task<> run_pull(std::shared_ptr<Fetch> self, std::shared_ptr<Leg> leg,
                         std::shared_ptr<Pull> pull, Selection selection);
  void on_announced(Leg& leg, Pull& pull, const BatchLayout& layout);
  Failure timed_out(const Leg& leg) const;
  Batch hand_over();

  Counted counted_;
  Parts parts_;
  Loop& loop_;
  FetchPlan plan_;
  Reservation reserve_;
  std::optional<WindowShare> window_;
  std::size_t held_ = 0;

  // The front one is being read.
  std::deque<std::shared_ptr<Leg>> legs_;
  std::vector<std::shared_ptr<Pull>> handed_over_;
  std::optional<Error> aborted_;
  Signal changed_;
};

}  // namespace shuffled
