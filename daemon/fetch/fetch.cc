#include "daemon/fetch/fetch.h"

#include "common/text.h"

namespace shuffled {
namespace {

constexpr std::size_t kFetchOverhead = 8 * kKiB;
constexpr std::size_t kSourceCost = 1536;
// A link that answers pings but carries no bulk must not be tried for ever.
constexpr int kMostBrokenTransfers = 4;

}  // namespace

Result<std::shared_ptr<Fetch>> Fetch::start(Parts parts, Loop& loop, FetchPlan plan) {
  SHUFFLED_TRY(check_plan(plan));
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
      map_bytes_(parts.block_sizes.find(BlockSizes::key_of(plan_.app, plan_.shuffle))),
      changed_(loop) {
  if (plan_.window) window_.emplace(plan_.window);
  if (map_bytes_) *map_bytes_ *= plan_.partitions.end - plan_.partitions.begin;
  const Leg* begun = nullptr;
  std::uint32_t end_map = 0;
  for (const FetchPlan::Source& source : plan_.sources) {
    const Cursor start =
        std::max({plan_.resume_at, source.resume_at, Cursor{end_map, plan_.partitions.begin, 0}});
    end_map += source.map_count;
    if (start.map_index >= end_map) continue;
    legs_.push_back(make_leg(source.location, start, end_map));
    if (start.offset > 0 || source.is_being_read) begun = legs_.back().get();
  }
  if (!plan_.any_order || legs_.empty()) return;
  // So that readers do not all begin at the same source.
  std::ranges::rotate(legs_, legs_.begin() + static_cast<std::ptrdiff_t>(plan_.id % legs_.size()));
  is_bound_ = begun != nullptr;
  if (is_bound_) move_to_front(*begun);
}

std::shared_ptr<Leg> Fetch::make_leg(const Location& source, Cursor start,
                                     std::uint32_t end_map) const {
  auto leg = std::make_shared<Leg>(&source, parts_.peers.is_local(source), start.map_index, end_map,
                                   start);
  if (leg->is_local || !parts_.peers.may_stand_in_for(source)) return leg;
  const Selection all = selection_for(*leg, end_map - start.map_index);
  leg->is_also_here = parts_.store.holds(all);
  // With every commit named, it makes no difference whose copy is read.
  leg->is_local = leg->is_also_here && !all.commit_ids.empty() &&
                  !std::ranges::contains(all.commit_ids, std::uint64_t{0});
  return leg;
}

void Fetch::move_to_front(const Leg& leg) {
  const auto found = std::ranges::find(legs_, &leg, &std::shared_ptr<Leg>::get);
  std::rotate(legs_.begin(), found, found + 1);
}

Task<Result<Fetch::Batch>> Fetch::next() {
  SHUFFLED_CHECK(loop_.is_current() && !is_complete());
  for (const auto& leg : active_legs()) leg->wait.reset();
  for (Deadline beat = next_beat();;) {
    const bool is_beat = Clock::now() >= beat;
    if (is_beat) beat = next_beat();
    // A copy, since the legs may change places meanwhile.
    for (const auto& leg : std::ranges::to<std::vector>(awaited_legs())) {
      if (!aborted_) watch_over(*leg, is_beat);
    }
    if (aborted_) co_return Failure(*aborted_);
    if (const auto ready = find_ready()) co_return hand_over(*ready);
    const bool has_clock = std::ranges::any_of(
        awaited_legs(), [](const auto& leg) { return leg->is_pulling() || leg->is_held_up(); });
    co_await changed_.wait_until(has_clock ? beat : Deadline::max());
  }
}

// A block is begun before its end is here only if the budget has no room for more of it.
std::optional<std::size_t> Fetch::find_ready() const {
  if (legs_.empty()) return std::nullopt;
  if (follows_front()) return legs_.front()->has_batch() ? std::optional(0UZ) : std::nullopt;
  std::optional<std::size_t> begun;
  for (const auto [index, leg] : std::views::enumerate(active_legs())) {
    if (leg->has_whole_blocks()) return index;
    if (!begun && leg->has_batch() && !leg->is_pulling() && !leg->is_held_up()) begun = index;
  }
  return begun;
}

void Fetch::watch_over(Leg& leg, bool is_beat) {
  // The clock starts once there is a pull: until then it is the reader who holds things up.
  if (!leg.is_pulling() && !leg.is_held_up()) return;
  if (follows_front() ? leg.has_batch() : leg.has_whole_blocks()) return;
  if (!leg.wait) {
    leg.wait.emplace(Patience(leg.is_also_here ? std::chrono::milliseconds(0) : plan_.retry_for));
  }
  if (leg.is_pulling()) {
    const Status state = is_beat ? check_on(leg, *leg.wait) : Status();
    if (!state) {
      on_ended(leg, **std::ranges::find(leg.pulls, false, &Pull::has_arrived), state);
    }
  }
  if (leg.setback && !leg.is_pulling()) {
    Leg::Setback setback = std::move(*leg.setback);
    leg.setback.reset();
    recover(leg, *leg.wait, std::move(setback));
  } else if (leg.retry_at && Clock::now() >= *leg.retry_at) {
    leg.retry_at.reset();
    pump();
  }
}

Status Fetch::check_on(Leg& leg, Leg::Wait& wait) {
  if (is_overdue(wait)) {
    if (!leg.has_batch()) return timed_out(leg);
    // A part of a block is progress too.
    move_to_front(leg);
    is_bound_ = true;
    return {};
  }
  const Status heard =
      wait.patience.beat(leg.is_local || parts_.peers.hears_source(loop_, *leg.source));
  return heard ? heard : blame_location(*leg.source, heard.error());
}

// Sets up another attempt, or aborts.
void Fetch::recover(Leg& leg, Leg::Wait& wait, Leg::Setback setback) {
  Error& error = setback.error;
  if (!error.location) error.location = *leg.source;
  if (error.code == Code::kAborted && !leg.is_local) return pump();
  const bool is_unreachable = is_absence(error) || error.code == Code::kFailedPrecondition;
  if (leg.is_also_here && !leg.is_local && is_unreachable) {
    leg.is_local = true;
    return pump();
  }
  if (setback.broken_size > 0) {
    // A slow link may manage a smaller batch before it counts as stalled.
    leg.most_bytes = std::max(kMinBatchBytes, setback.broken_size / 8);
    ++leg.broken_transfers;
  }
  if (is_overdue(wait) || leg.broken_transfers > kMostBrokenTransfers ||
      !wait.patience.allows_retry(error)) {
    return abort(std::move(error));
  }
  leg.retry_at = next_beat();
}

bool Fetch::is_overdue(const Leg::Wait& wait) const {
  return plan_.timeout.count() > 0 && Clock::now() - wait.began >= plan_.timeout;
}

Failure Fetch::timed_out(const Leg& leg) const {
  const char* stage = leg.is_local                ? "reading from the local disk"
                      : leg.pulls.front()->layout ? "receiving a batch"
                                                  : "waiting for an answer";
  Failure failure = fail(Code::kDeadlineExceeded, "no progress for {} while {}",
                         format_duration(plan_.timeout), stage);
  return leg.is_local ? failure : blame_location(*leg.source, failure.error());
}

Fetch::Batch Fetch::hand_over(std::size_t index) {
  Leg& leg = *legs_[index];
  move_to_front(leg);
  Pull& pull = *handed_over_.emplace_back(std::move(leg.pulls.front()));
  leg.pulls.pop_front();
  leg.most_bytes = std::min(2 * leg.most_bytes, kMaxBatchBytes);
  leg.broken_transfers = 0;
  pull.held_by_reader.emplace(parts_.counters.held_by_reader);
  const BatchLayout layout = pull.layout.value_or(BatchLayout());
  const Batch batch{&pull.space, layout, leg.source, layout.next.map_index == leg.end_map};
  (pull.is_local ? parts_.counters.fetched_local_bytes : parts_.counters.fetched_remote_bytes) +=
      layout.data_size;
  (pull.space.region() ? parts_.counters.window_bytes : parts_.counters.inline_bytes) +=
      layout.data_size;
  is_bound_ = layout.next.offset > 0 && !batch.ends_source;
  if (batch.ends_source) {
    legs_.pop_front();
    // A source that was unreachable when it was read ahead, perhaps long ago, may be back by now.
    if (!plan_.any_order && !legs_.empty()) legs_.front()->setback.reset();
  }
  pump();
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

}  // namespace shuffled
