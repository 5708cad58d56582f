#include "daemon/plane/merger.h"

#include <algorithm>

#include "daemon/base/log.h"

namespace shuffled {
namespace {

// A look at what is due costs little beside writing this share of the page cache.
constexpr std::uint64_t kShareBetweenLooks = 128;
constexpr std::uint64_t kLeastBetweenLooks = kMiB;
constexpr std::chrono::milliseconds kPaceCheck{5};
constexpr std::chrono::seconds kLongestHoldBack{1};
constexpr std::chrono::milliseconds kLongestYield{100};

}  // namespace

Merger::Merger(Store& store, Loops& loops, DiskThreads& disk, Counters& counters)
    : store_(store), loops_(loops), disk_(disk), counters_(counters) {
  for (const DataDirectory& directory : store.directories().all()) lanes_.emplace_back(directory);
  store.on_first_read([this] { wake(); });
}

void Merger::wake() {
  published_when_woken_ = counters_.published_bytes.load();
  for (Lane& lane : lanes_) {
    // Counted first, so that a stop cannot miss it.
    auto counted = std::make_unique<Counted>(running_);
    if (is_stopping_ || lane.is_busy.exchange(true)) continue;
    loops_[0].spawn(serve(loops_[0], lane, std::move(counted)));
  }
}

Task<> Merger::keep_pace(Loop& loop, const Shuffle& shuffle) {
  const std::uint64_t between_looks =
      std::max(kLeastBetweenLooks, store_.cache_room() / kShareBetweenLooks);
  if (counters_.published_bytes - published_when_woken_ >= between_looks) wake();
  if (!is_outrun_by(shuffle)) co_return;
  const Stage::Step step(counters_.waiting_for_merge);
  Signal pause(loop);
  for (const Deadline end = Clock::now() + kLongestHoldBack;
       is_outrun_by(shuffle) && Clock::now() < end;) {
    co_await pause.wait_until(Clock::now() + kPaceCheck);
  }
}

bool Merger::is_outrun_by(const Shuffle& shuffle) const {
  return std::ranges::any_of(lanes_, [&](const Lane& lane) {
    return lane.shuffle == &shuffle && shuffle.usage().bytes > lane.most_bytes;
  });
}

Task<> Merger::serve(Loop& loop, Lane& lane, std::unique_ptr<Counted> /*counted*/) {
  while (!is_stopping_) {
    auto plan = [&store = store_, &directory = lane.directory] -> Result<std::shared_ptr<Merge>> {
      return store.plan_merge(directory);
    };
    auto merge = co_await disk_.writers.compute(loop, Flow{0}, std::move(plan));
    if (!merge || !*merge) break;
    const Status merged = co_await carry_out(loop, lane, std::move(*merge));
    if (merged || merged.error().code == Code::kAborted) continue;
    log::warning("a merge in {} was given up, so small blocks may be slow to read: {}",
                 lane.directory.path.string(), merged.error().message);
  }
  lane.is_busy = false;
}

Task<Status> Merger::carry_out(Loop& loop, Lane& lane, std::shared_ptr<Merge> merge) {
  const Stage::Step merging(counters_.merging);
  const Flow flow = merge->plan().label.app.flow();
  lane.most_bytes = merge->plan().shuffle->usage().bytes + merge->plan().most_growth;
  lane.shuffle = merge->plan().shuffle.get();
  Status outcome;
  for (Signal pause(loop); outcome && !merge->is_done() && !is_stopping_;) {
    const Clock::time_point began = Clock::now();
    outcome = co_await disk_.writers.compute(loop, flow, [merge] { return merge->step(); });
    // Fetches get half of the time, unless they or publishes are waiting for this.
    if (disk_.readers.running().active > 0 && counters_.waiting_for_merge.active == 0 &&
        !merge->plan().shuffle->readings().is_being_read()) {
      const Clock::time_point now = Clock::now();
      co_await pause.wait_until(now + std::min<Clock::duration>(now - began, kLongestYield));
    }
  }
  lane.shuffle = nullptr;
  if (outcome && merge->is_done()) counters_.merged_bytes += merge->bytes();
  // Letting go of it touches the disk.
  auto discard = [merge = std::move(merge)] { return Status(); };
  std::ignore = co_await disk_.writers.compute(loop, flow, std::move(discard));
  co_return outcome;
}

}  // namespace shuffled
