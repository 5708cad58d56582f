// How a fetch shares its budget among its sources.
#include "daemon/fetch/fetch.h"

namespace shuffled {
namespace {

constexpr std::size_t kLargestInlineBatch = kMiB;
// One is being read, one is in transit, one is being gathered, and one absorbs jitter.
constexpr std::size_t kBatchesAhead = 4;
// A larger batch gains less than pulling from one more source does.
constexpr std::size_t kEfficientBatch = 2 * kMiB;

// The space that a pull waits for. The margin saves a second pull when the guess is a little low.
std::size_t space_for(std::size_t expected, std::size_t limit) {
  return std::max(kMinBatchBytes, std::min(whole_pages(expected + expected / 8), limit));
}

}  // namespace

// Every batch costs a dozen thread switches across three processes, so they may be as large as a
// budget allows that still has room for the next one.
std::size_t Fetch::batch_size() const {
  return std::clamp(budget() / 2, kMinBatchBytes, parts_.batch_size);
}

std::size_t Fetch::budget() const {
  const std::size_t share = window_ ? window_->size() : 2 * kLargestInlineBatch;
  return std::clamp(share, kMinBatchBytes, kBatchesAhead * parts_.batch_size);
}

void Fetch::pump() {
  if (aborted_ || legs_.empty()) return;
  pull_within_budget();
  pull_if_starved();
}

// The leader is the leg that the reader will have to wait for first. The others pull ahead, but
// leave it enough of the budget that it never moves in step with the reader.
void Fetch::pull_within_budget() {
  const std::size_t most = budget();
  const std::size_t batch = batch_size();
  const auto legs = active_legs();
  const auto open = static_cast<std::size_t>(std::ranges::count_if(legs, &Leg::has_more));
  if (open == 0) return;
  auto others = legs.begin();
  std::shared_ptr<Leg> leader;
  if (!plan_.any_order) others = std::ranges::find_if(legs, &Leg::has_more);
  if (follows_front() && (*others)->has_more()) leader = *others++;
  const std::ranges::subrange ahead(others, legs.end());
  std::size_t held_ahead = 0;
  for (const auto& leg : ahead) held_ahead += leg->held();

  const std::size_t width = plan_.partitions.end - plan_.partitions.begin;
  const auto block = static_cast<std::size_t>(map_bytes_.value_or(0)) / width;
  // In any order, a few slow sources must not take the whole budget.
  const std::size_t leg_cap = plan_.any_order ? std::max(most / 3, most / open) : most;
  const bool blocks_fit = block < leg_cap;
  const std::size_t leader_needs =
      plan_.any_order ? (blocks_fit ? 0 : most / 2) : leader->bytes_left(map_bytes_);
  const std::size_t kept = std::clamp(leader_needs, map_bytes_ ? most / 4 : most * 3 / 8, most);
  const std::size_t even_share = (most - kept) / open;
  const auto room_below = [&](std::size_t cap, std::size_t held) {
    return std::min(cap - std::min(cap, held), most - std::min(most, held_));
  };
  // Where there is room it takes more than seems needed, which costs nothing once it is announced.
  const auto pull = [&](const std::shared_ptr<Leg>& leg, std::size_t limit, std::size_t room) {
    limit = std::min({limit, batch, leg->most_bytes});
    const std::size_t needed = space_for(leg->bytes_left(map_bytes_), limit);
    if (needed > room) return false;
    auto space = find_space(leg == leader ? kMinBatchBytes : needed / 2,
                            std::max(needed, std::min({even_share, limit, room})));
    if (!space) return false;
    if (leg != leader) held_ahead += space->size();
    start_pull(leg, std::move(*space));
    return true;
  };

  if (leader && leader->can_pull()) {
    const std::size_t own = most - std::min(most, held_ahead);
    const bool fits = space_for(leader->bytes_left(map_bytes_), kMaxBatchBytes) <= own;
    if (!pull(leader, fits ? own : own / 2, room_below(most, 0))) return;
  }
  const std::size_t limit =
      plan_.any_order ? std::min(leg_cap, std::max({even_share, kEfficientBatch, 2 * block}))
                      : most;
  // Blocks that have been begun go first, since they are of no use until they are whole.
  for (const bool is_in_block : {true, false}) {
    for (const auto& leg : ahead) {
      const bool ends_block = plan_.any_order && leg->next.offset > 0;
      if (!leg->can_pull() || ends_block != is_in_block) continue;
      const std::size_t held = leg->held();
      const std::size_t own = leg_cap - std::min(leg_cap, held);
      if (held > 0 && own < space_for(leg->bytes_left(map_bytes_), limit)) continue;
      const std::size_t cap = ends_block && !leader && blocks_fit ? most : most - kept;
      if (!pull(leg, std::min(limit, own), room_below(cap, held_ahead))) return;
    }
  }
}

// With nothing on its way to the reader, no release will come to wait for.
void Fetch::pull_if_starved() {
  const auto legs = awaited_legs();
  const auto is_idle = [](const auto& leg) { return leg->pulls.empty(); };
  if (!handed_over_.empty() || !std::ranges::all_of(legs, is_idle)) return;
  const auto found = std::ranges::find_if(legs, &Leg::can_pull);
  if (found == legs.end()) return;
  const std::shared_ptr<Leg>& leg = *found;
  if (auto space = find_space(kMinBatchBytes, std::min(batch_size(), leg->most_bytes))) {
    return start_pull(leg, std::move(*space));
  }
  // The reserve pays for one batch, so no other leg may starve before this one has been read.
  move_to_front(*leg);
  is_bound_ = true;
  start_pull(legs_.front(), inline_space());
}

std::optional<Space> Fetch::find_space(std::size_t least, std::size_t most) {
  if (window_) {
    auto region = window_->lend(std::max(least, kMinBatchBytes), most);
    return region ? std::optional(Space(std::move(*region))) : std::nullopt;
  }
  auto memory = parts_.budget.borrow(kInlineCopies * most);
  return memory ? std::optional(Space(most, std::move(*memory))) : std::nullopt;
}

Space Fetch::inline_space() {
  const std::size_t size = std::min(kLargestInlineBatch, parts_.batch_size);
  auto memory = parts_.budget.borrow(kInlineCopies * size);
  return memory ? Space(size, std::move(*memory)) : Space(kMinBatchBytes, Reservation());
}

void Fetch::learn_sizes(Leg& leg, const Pull& pull, const BatchLayout& layout) {
  // Tiny blocks fill a batch's table before its bytes.
  const std::size_t room_for_a_piece = kMiB / max_pieces_in(kMiB);
  leg.bytes_taken += std::max(layout.total_size(), layout.piece_count * room_for_a_piece);
  if (pull.should_end_leg && layout.next.map_index < leg.end_map) leg.was_underestimated = true;
  const std::size_t maps = layout.next.map_index - pull.from.map_index;
  // Large blocks fill a batch from a few maps, and a long list would be sent again and again.
  leg.maps_per_pull = std::min(kMaxMapsPerBatch, 8 * maps + 64);
  if (maps == 0) return;
  bytes_averaged_ += leg.bytes_taken - std::exchange(leg.bytes_averaged, leg.bytes_taken);
  maps_averaged_ += maps;
  map_bytes_ = static_cast<double>(bytes_averaged_) / static_cast<double>(maps_averaged_);
  parts_.block_sizes.note(BlockSizes::key_of(plan_.app, plan_.shuffle),
                          *map_bytes_ / (plan_.partitions.end - plan_.partitions.begin));
}

}  // namespace shuffled
