#include "daemon/fetch/fetch.h"

#include <algorithm>
#include <ranges>

#include "common/text.h"

namespace shuffled {
namespace {

// An inline batch exists twice for a moment: in its buffer, and serialized for gRPC.
constexpr std::size_t kInlineCopies = 2;
constexpr std::size_t kLargestInlineBatch = kMiB;
constexpr std::size_t kFetchOverhead = 8 * kKiB;
constexpr std::size_t kSourceCost = 1536;

// One is being read, one is in transit, one is being gathered, and one absorbs jitter.
constexpr std::size_t kBatchesAhead = 4;
// On a large cluster most sources hold less than a batch, so their round trips must overlap.
constexpr std::size_t kSourcesAhead = 16;
// With its map id each takes up to 18 bytes, and a pull must fit in a message.
constexpr std::size_t kMostCommitsPerPull = 3072;
// A link that answers pings but carries no bulk must not be tried for ever.
constexpr int kMostBrokenTransfers = 4;

Status check(const FetchPlan& plan) {
  const auto [begin, end] = plan.partitions;
  if (begin >= end) {
    return fail(Code::kInvalidArgument, "the partition range [{}, {}) is empty", begin, end);
  }
  const Cursor& at = plan.resume_at;
  if (at != Cursor() &&
      (at.map_index > plan.map_ids.size() || at.partition < begin || at.partition >= end)) {
    return fail(Code::kInvalidArgument,
                "the cursor at map index {}, partition {} is outside the request", at.map_index,
                at.partition);
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<Fetch>> Fetch::start(Parts parts, Loop& loop, FetchPlan plan) {
  SHUFFLED_TRY(check(plan));
  const std::size_t request_size =
      (plan.map_ids.size() + plan.commit_ids.size()) * sizeof(std::uint64_t) +
      plan.sources.size() * kSourceCost;
  auto reserve = parts.budget.reserve(
      kInlineCopies * kMinBatchBytes + kFetchOverhead + request_size, "another fetch");
  SHUFFLED_TRY(reserve);
  parts.store.registry().renew(plan.app);
  auto fetch = std::make_shared<Fetch>(parts, loop, std::move(plan), std::move(*reserve));
  fetch->pump();
  return fetch;
}

Fetch::Fetch(Parts parts, Loop& loop, FetchPlan plan, Reservation reserve)
    : counted_(parts.counters.open_fetches),
      parts_(parts),
      loop_(loop),
      plan_(std::move(plan)),
      reserve_(std::move(reserve)),
      changed_(loop) {
  if (plan_.window) window_.emplace(plan_.window);
  std::uint32_t first_map = 0;
  for (const FetchPlan::Source& source : plan_.sources) {
    const Cursor start = std::max(plan_.resume_at, Cursor{first_map, plan_.partitions.begin, 0});
    first_map += source.map_count;
    if (start.map_index >= first_map) continue;
    legs_.push_back(std::make_shared<Leg>(&source.location, parts_.peers.is_local(source.location),
                                          start, first_map));
    Leg& leg = *legs_.back();
    if (leg.is_local || !parts_.peers.may_stand_in_for(source.location)) continue;
    const Selection all = selection_for(leg, first_map - start.map_index);
    leg.is_also_here = parts_.store.holds(all);
    // With every commit named, it makes no difference whose copy is read.
    leg.is_local = leg.is_also_here && !all.commit_ids.empty() &&
                   !std::ranges::contains(all.commit_ids, std::uint64_t{0});
  }
}

Selection Fetch::selection_for(const Leg& leg, std::size_t maps) const {
  const auto part_of = [&](std::span<const std::uint64_t> ids) {
    if (!ids.empty()) ids = ids.subspan(leg.next.map_index, maps);
    return std::vector(ids.begin(), ids.end());
  };
  const std::string& node_id = leg.source->node_id;
  return {plan_.app,
          plan_.shuffle,
          plan_.partitions,
          part_of(plan_.map_ids),
          leg.next,
          leg.source->generation,
          plan_.id,
          part_of(plan_.commit_ids),
          parts_.store.directories().identity().was(node_id) ? node_id : ""};
}

Task<Result<Fetch::Batch>> Fetch::next() {
  SHUFFLED_CHECK(loop_.is_current() && !is_complete());
  // The clock starts once there is a pull: until then it is the reader who holds things up.
  while (!aborted_ && legs_.front()->pulls.empty()) co_await changed_.wait();
  const Leg& first = *legs_.front();
  Wait wait{Patience(first.is_also_here ? std::chrono::milliseconds(0) : plan_.retry_for)};
  while (!aborted_ && !has_ready_batch()) {
    const Leg& leg = *legs_.front();
    Status state = leg.pulls.empty() ? Status() : leg.pulls.front()->outcome.value_or(Status());
    if (state) {
      const bool was_woken = co_await changed_.wait_until(next_beat());
      if (!was_woken && !has_ready_batch()) state = check_on_head(wait);
    }
    if (!state) co_await recover(wait, std::move(state.error()));
  }
  if (aborted_) co_return Failure(*aborted_);
  co_return hand_over();
}

Status Fetch::check_on_head(Wait& wait) {
  const Leg& leg = *legs_.front();
  if (leg.pulls.empty()) return {};
  if (plan_.timeout.count() > 0 && Clock::now() - wait.began >= plan_.timeout)
    return timed_out(leg);
  const Status heard =
      wait.patience.beat(leg.is_local || parts_.peers.hears_source(loop_, *leg.source));
  return heard ? heard : blame_location(*leg.source, heard.error());
}

// Sets up another attempt at the next batch, or aborts.
Task<> Fetch::recover(Wait& wait, Error error) {
  Leg& leg = *legs_.front();
  if (!error.location) error.location = *leg.source;
  if (error.code == Code::kAborted && !leg.is_local) co_return restart_head();
  const bool is_unreachable = is_absence(error) || error.code == Code::kFailedPrecondition;
  if (leg.is_also_here && !leg.is_local && is_unreachable) {
    leg.is_local = true;
    co_return restart_head();
  }
  if (leg.pulls.front()->layout) {
    // A slow link may manage a smaller batch before it counts as stalled.
    leg.most_bytes = std::max(kMinBatchBytes, leg.pulls.front()->space.size() / 8);
    ++wait.broken_transfers;
  }
  const bool has_time = plan_.timeout.count() == 0 || Clock::now() - wait.began < plan_.timeout;
  if (!has_time || wait.broken_transfers > kMostBrokenTransfers ||
      !wait.patience.allows_retry(error)) {
    co_return abort(std::move(error));
  }
  leg.is_dropped = true;
  for (const Deadline beat = next_beat(); !aborted_ && Clock::now() < beat;) {
    co_await changed_.wait_until(beat);
  }
  restart_head();
}

// The old pulls keep their space until they end, but are no longer the fetch's.
void Fetch::restart_head() {
  Leg& old = *legs_.front();
  old.is_dropped = true;
  for (const auto& pull : old.pulls) held_ -= pull->space.size();
  const auto leg =
      std::make_shared<Leg>(old.source, old.is_local, old.pulls.front()->from, old.end_map);
  leg->most_bytes = old.most_bytes;
  leg->is_also_here = old.is_also_here;
  old.pulls.clear();
  legs_.front() = leg;
  pump();
}

bool Fetch::has_ready_batch() const {
  if (aborted_ || legs_.empty() || legs_.front()->pulls.empty()) return false;
  const std::optional<Status>& outcome = legs_.front()->pulls.front()->outcome;
  return outcome && outcome->has_value();
}

Fetch::Batch Fetch::hand_over() {
  Leg& leg = *legs_.front();
  Pull& pull = *handed_over_.emplace_back(std::move(leg.pulls.front()));
  leg.pulls.pop_front();
  leg.most_bytes = std::min(2 * leg.most_bytes, kMaxBatchBytes);
  pull.held_by_reader.emplace(parts_.counters.held_by_reader);
  const Batch batch{&pull.space, pull.layout.value_or(BatchLayout()), leg.source};
  (leg.is_local ? parts_.counters.fetched_local_bytes : parts_.counters.fetched_remote_bytes) +=
      batch.layout.data_size;
  (pull.space.region() ? parts_.counters.window_bytes : parts_.counters.inline_bytes) +=
      batch.layout.data_size;
  if (batch.layout.next.map_index == leg.end_map) {
    legs_.pop_front();
    // A source that was unreachable when it was read ahead, perhaps long ago, may be back by now.
    const bool has_stale_failure = !legs_.empty() && !legs_.front()->pulls.empty() &&
                                   !legs_.front()->pulls.front()->outcome.value_or(Status());
    has_stale_failure ? restart_head() : pump();
  }
  return batch;
}

bool Fetch::has_lent_regions() const {
  return std::ranges::any_of(handed_over_, &Pull::is_in_window);
}

void Fetch::release(const Space* space) {
  held_ -= space->size();
  std::erase_if(handed_over_, [space](const auto& pull) { return &pull->space == space; });
  pump();
}

bool Fetch::release_region(std::uint64_t offset) {
  const auto found = std::ranges::find_if(handed_over_, [offset](const auto& pull) {
    return pull->is_in_window() && pull->space.region()->offset() == offset;
  });
  if (found == handed_over_.end()) return false;
  release(&(*found)->space);
  return true;
}

void Fetch::abort(Error reason) {
  if (!aborted_) aborted_ = std::move(reason);
  changed_.notify_all();
}

void Fetch::pump() {
  if (aborted_ || legs_.empty()) return;
  // Every batch costs a dozen thread switches across three processes, so they are as large as a
  // share allows that still has room for the next one.
  const std::size_t share = window_ ? window_->size() : 2 * kLargestInlineBatch;
  const std::size_t batch_size = std::clamp(share / 2, kMinBatchBytes, parts_.batch_size);
  const std::size_t most = std::clamp(share, batch_size, kBatchesAhead * batch_size);
  if (const auto& head = legs_.front(); head->can_pull()) {
    // With nothing on its way to the reader, no release will come to wait for.
    const bool is_starved = head->pulls.empty() && handed_over_.empty();
    const std::size_t wanted = std::min(batch_size, head->most_bytes);
    if (auto space = find_space(wanted, is_starved ? held_ + wanted : most)) {
      start_pull(head, std::move(*space));
    } else if (is_starved) {
      start_pull(head, inline_space());
    }
  }
  // Later sources get one small pull each, from what is left once the head has its next batch.
  const std::size_t size = std::max(kMinBatchBytes, batch_size / kSourcesAhead);
  const Leg& head = *legs_.front();
  const std::size_t cap = head.next.map_index < head.end_map ? most - batch_size : most;
  for (const auto& leg : legs_ | std::views::drop(1) | std::views::take(kSourcesAhead)) {
    if (!leg->pulls.empty()) continue;
    auto space = find_space(size, cap);
    if (!space) break;
    start_pull(leg, std::move(*space));
  }
}

std::optional<Space> Fetch::find_space(std::size_t wanted, std::size_t cap) {
  if (held_ + wanted > cap) return std::nullopt;
  if (window_) {
    auto region = window_->lend(kMinBatchBytes, wanted);
    return region ? std::optional(Space(std::move(*region))) : std::nullopt;
  }
  auto memory = parts_.budget.borrow(kInlineCopies * wanted);
  return memory ? std::optional(Space(wanted, std::move(*memory))) : std::nullopt;
}

// The reserve is free here, because a starved fetch has no other batch that could be using it.
Space Fetch::inline_space() {
  const std::size_t size = std::min(kLargestInlineBatch, parts_.batch_size);
  auto memory = parts_.budget.borrow(kInlineCopies * size);
  return memory ? Space(size, std::move(*memory)) : Space(kMinBatchBytes, Reservation());
}

void Fetch::start_pull(const std::shared_ptr<Leg>& leg, Space space) {
  held_ += space.size();
  leg->awaits_cursor = true;
  const std::size_t count =
      std::min<std::size_t>({leg->maps_per_pull, leg->end_map - leg->next.map_index,
                             plan_.commit_ids.empty() ? kMaxMapsPerBatch : kMostCommitsPerPull});
  const auto& pull = leg->pulls.emplace_back(std::make_shared<Pull>(std::move(space), leg->next));
  loop_.spawn(run_pull(shared_from_this(), leg, pull, selection_for(*leg, count)));
  changed_.notify_all();
}

// It shares the pull, so the space is not reused before the last byte has landed in it.
Task<> Fetch::run_pull(std::shared_ptr<Fetch> self, std::shared_ptr<Leg> leg,
                       std::shared_ptr<Pull> pull, Selection selection) {
  const Parts& parts = self->parts_;
  const Buffer into = pull->space.buffer();
  const auto announced = [&](const BatchLayout& layout) {
    self->on_announced(*leg, *pull, layout);
  };
  if (leg->is_local) {
    auto gather = [&store = parts.store, selection = std::move(selection), pull, into] {
      return store.gather(selection, into.bytes);
    };
    const auto layout =
        co_await parts.disk.readers.compute(self->loop_, self->plan_.app.flow(), std::move(gather));
    pull->outcome = layout.transform(announced);
  } else {
    const GoesOn goes_on = [&] -> Status {
      if (!self->aborted_ && !leg->is_dropped) return {};
      return fail(Code::kCancelled, "the pull is no longer wanted");
    };
    const Buffer owned{into.bytes, into.registration, nullptr, pull};
    pull->outcome =
        co_await parts.peers.pull(self->loop_, *leg->source, selection, owned, goes_on, announced);
  }
  self->changed_.notify_all();
}

void Fetch::on_announced(Leg& leg, Pull& pull, const BatchLayout& layout) {
  if (leg.is_dropped) return;
  pull.layout = layout;
  held_ -= pull.space.size();
  pull.space.shrink(std::max<std::size_t>(layout.total_size(), 1));
  held_ += pull.space.size();
  // Large blocks fill a batch from a few maps, and a long list would be sent again and again.
  const std::size_t maps_taken = layout.next.map_index - leg.next.map_index;
  leg.maps_per_pull = std::min(kMaxMapsPerBatch, 8 * maps_taken + 64);
  leg.next = layout.next;
  leg.awaits_cursor = false;
  pump();
}

Failure Fetch::timed_out(const Leg& leg) const {
  const char* stage = leg.is_local                ? "reading from the local disk"
                      : leg.pulls.front()->layout ? "receiving a batch"
                                                  : "waiting for an answer";
  Failure failure = fail(Code::kDeadlineExceeded, "no progress for {} while {}",
                         format_duration(plan_.timeout), stage);
  return leg.is_local ? failure : blame_location(*leg.source, failure.error());
}

}  // namespace shuffled
