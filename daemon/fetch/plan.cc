#include "daemon/fetch/plan.h"

#include <algorithm>

namespace shuffled {
namespace {

Status check_cursor(const Cursor& at, PartitionRange partitions, std::uint32_t first_map,
                    std::uint32_t end_map, std::string_view whole) {
  const bool is_inside = at.map_index >= first_map && at.map_index <= end_map &&
                         at.partition >= partitions.begin && at.partition < partitions.end;
  if (is_inside || at == Cursor()) return {};
  return fail(Code::kInvalidArgument, "the cursor at map index {}, partition {} is outside {}",
              at.map_index, at.partition, whole);
}

}  // namespace

Status check_plan(const FetchPlan& plan) {
  const auto [begin, end] = plan.partitions;
  if (begin >= end) {
    return fail(Code::kInvalidArgument, "the partition range [{}, {}) is empty", begin, end);
  }
  SHUFFLED_TRY(
      check_cursor(plan.resume_at, plan.partitions, 0, plan.map_ids.size(), "the request"));
  std::uint32_t first_map = 0;
  int begun = 0;
  for (const FetchPlan::Source& source : plan.sources) {
    const std::uint32_t end_map = first_map + source.map_count;
    SHUFFLED_TRY(check_cursor(source.resume_at, plan.partitions, first_map, end_map, "its source"));
    const Cursor at = std::max(plan.resume_at, source.resume_at);
    const bool is_in_block = at.offset > 0 && at.map_index >= first_map && at.map_index < end_map;
    if (source.is_being_read && at.map_index >= end_map) {
      return fail(Code::kInvalidArgument, "the skipped source has no blocks left");
    }
    if (is_in_block || source.is_being_read) ++begun;
    first_map = end_map;
  }
  if (begun <= 1) return {};
  return fail(Code::kInvalidArgument, "{} sources are to go on inside a block or a batch", begun);
}

}  // namespace shuffled
