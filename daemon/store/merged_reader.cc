#include "daemon/store/merged_reader.h"

#include <algorithm>

namespace shuffled {
namespace {

constexpr std::size_t kMergedChunk = kMiB;
// A disk takes as long for any smaller request, so the next reducers' partitions come for free.
constexpr std::uint64_t kSmallestRead = 64 * kKiB;

}  // namespace

MergedReader::MergedReader(const Segment& segment, Bytes mapped, PartitionRange partitions)
    : segment_(segment), mapped_(mapped), partitions_(partitions), open_{&segment} {
  const std::uint64_t records = segment.merge->partitions_offset();
  const std::uint64_t begin = records + partitions.begin * sizeof(format::PartitionRecord);
  const std::uint64_t end = records + partitions.end * sizeof(format::PartitionRecord);
  start_reading(segment, mapped, begin, std::min(end, begin + kMergedChunk));
  const auto first = record_of(partitions.begin);
  const auto last = record_of(partitions.end - 1);
  // If either is damaged, it is the read of that partition which fails.
  std::uint64_t from = first && last ? first->start : 0;
  std::uint64_t to = first && last ? format::end_of(*last) : 0;
  if (to > from && to - from < kSmallestRead) {
    from -= from % kSmallestRead;
    to = std::min(format::aligned(to, kSmallestRead), segment.merge->file_size);
  }
  pieces_ahead_.emplace(segment, mapped, from, to, kMergedChunk).reach(from);
  index_ahead_ = pieces_ahead_;
  stretch_ = {from, to};
}

void MergedReader::follow_sweep(std::uint64_t most_ahead) {
  if (stretch_.begin >= stretch_.end) return;
  const auto [wanted, done] = segment_.sweep.note_read(stretch_, most_ahead);
  if (done.begin < done.end) evict(segment_, mapped_, done.begin, done.end);
  const std::uint64_t end = std::min(wanted.end, segment_.merge->file_size);
  if (wanted.begin < end) start_reading(segment_, mapped_, wanted.begin, end);
}

bool MergedReader::seek(std::uint32_t place, std::uint32_t partition, std::uint64_t offset) {
  // The index stands on the first entry after those of the output that was read last.
  const bool is_there = index_ && piece_.partition == partitions_.end && offset == 0 &&
                        open_.record.map_id == partition && place_ < place &&
                        place <= index_->piece().partition;
  place_ = place;
  return (is_there || open(partition, offset)) && settle();
}

std::optional<format::PartitionRecord> MergedReader::record_of(std::uint32_t partition) {
  const format::MergeRecord& merge = *segment_.merge;
  format::PartitionRecord record;
  const Bytes stored =
      mapped_.subspan(merge.partitions_offset() + partition * sizeof record, sizeof record);
  faulted_ = !guarded_copy({&record, stored, &segment_.health()});
  if (faulted_ || !format::is_intact(record, format::merge_seed_of(segment_.id) + 1 + partition) ||
      record.start < format::kDataStart || record.start > record.index_offset ||
      record.index_offset > merge.file_size ||
      record.piece_count > (merge.file_size - record.index_offset) / sizeof(format::IndexEntry)) {
    return std::nullopt;
  }
  return record;
}

bool MergedReader::open(std::uint32_t partition, std::uint64_t offset) {
  piece_.partition = partition;
  if (!index_ || open_.record.map_id != partition) {
    index_.reset();
    const auto record = record_of(partition);
    if (!record) return false;
    open_.record = {.map_id = partition,
                    .index_offset = record->index_offset,
                    .piece_count = record->piece_count,
                    .partition_count = segment_.merge->output_count};
    at_hand_.count = 0;
    index_ahead_->reach(record->index_offset);
    index_.emplace(open_, mapped_, &at_hand_);
  }
  return index_->seek(place_, offset);
}

bool MergedReader::settle() {
  while (index_->piece().partition != place_) {
    const auto next = static_cast<std::uint32_t>(open_.record.map_id + 1);
    if (next == partitions_.end) {
      piece_ = {.partition = next};
      return true;
    }
    if (!open(next, 0)) return false;
  }
  piece_ = index_->piece();
  piece_.partition = static_cast<std::uint32_t>(open_.record.map_id);
  pieces_ahead_->reach(piece_.file_offset);
  return true;
}

}  // namespace shuffled
