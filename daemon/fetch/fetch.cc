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
      plan.map_ids.size() * sizeof(std::uint64_t) + plan.sources.size() * kSourceCost;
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
  }
}

Task<Result<Fetch::Batch>> Fetch::next() {
  SHUFFLED_CHECK(loop_.is_current() && !is_complete());
  const Leg& leg = *legs_.front();
  // The clock starts once there is a pull: until then it is the reader who holds things up.
  while (!aborted_ && leg.pulls.empty()) co_await changed_.wait();
  const Deadline deadline = Clock::now() + plan_.timeout;
  while (!aborted_ && !leg.pulls.front()->outcome) {
    if (Clock::now() >= deadline) {
      abort(timed_out(leg).error());
    } else {
      co_await changed_.wait_until(deadline);
    }
  }
  if (!aborted_ && !has_ready_batch()) {
    Error error = leg.pulls.front()->outcome.value_or(Status()).error();
    if (!error.location) error.location = *leg.source;
    abort(error.code == Code::kDeadlineExceeded ? timed_out(leg).error() : std::move(error));
  }
  if (aborted_) co_return Failure(*aborted_);
  co_return hand_over();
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
  pull.held_by_reader.emplace(parts_.counters.held_by_reader);
  const Batch batch{&pull.space, pull.layout.value_or(BatchLayout()), leg.source};
  (leg.is_local ? parts_.counters.fetched_local_bytes : parts_.counters.fetched_remote_bytes) +=
      batch.layout.data_size;
  (pull.space.region() ? parts_.counters.window_bytes : parts_.counters.inline_bytes) +=
      batch.layout.data_size;
  if (batch.layout.next.map_index == leg.end_map) {
    legs_.pop_front();
    if (!legs_.empty()) forget_stale_failure(*legs_.front());
    pump();
  }
  return batch;
}

// A source that was unreachable when it was read ahead, perhaps long ago, may be back by now.
void Fetch::forget_stale_failure(Leg& leg) {
  if (leg.pulls.empty() || leg.pulls.front()->outcome.value_or(Status())) return;
  held_ -= leg.pulls.front()->space.size();
  leg.next = leg.pulls.front()->from;
  leg.awaits_cursor = false;
  leg.pulls.clear();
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
    if (auto space = find_space(batch_size, is_starved ? held_ + batch_size : most)) {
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
      std::min<std::size_t>(leg->maps_per_pull, leg->end_map - leg->next.map_index);
  const auto map_ids = std::span(plan_.map_ids).subspan(leg->next.map_index, count);
  Selection selection{
      plan_.app, plan_.shuffle,           plan_.partitions, {map_ids.begin(), map_ids.end()},
      leg->next, leg->source->generation, plan_.id};
  const auto& pull = leg->pulls.emplace_back(std::make_shared<Pull>(std::move(space), leg->next));
  loop_.spawn(run_pull(shared_from_this(), leg, pull, std::move(selection)));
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
    pull->outcome = co_await parts.peers.pull(self->loop_, *leg->source, selection, into,
                                              Clock::now() + self->plan_.timeout, announced);
  }
  self->changed_.notify_all();
}

void Fetch::on_announced(Leg& leg, Pull& pull, const BatchLayout& layout) {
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
