#include "daemon/store/output_reader.h"

#include <algorithm>
#include <optional>

namespace shuffled {
namespace {

// Exact when every block is one piece, and close when blocks are spread evenly.
std::uint64_t likely_position(const format::CommitRecord& record, std::uint32_t partition) {
  const double pieces_per_block = static_cast<double>(record.piece_count) / record.partition_count;
  const double position = std::min(partition, record.partition_count) * pieces_per_block;
  return std::min(static_cast<std::uint64_t>(position), record.piece_count);
}

MappedCopy copy_of_entries(const StoredOutput& output, Bytes mapped, std::uint64_t position,
                           std::span<format::IndexEntry> to) {
  const std::uint64_t offset = output.record.index_offset + position * sizeof(format::IndexEntry);
  return {to.data(), mapped.subspan(offset, to.size_bytes()), &output.segment->health()};
}

std::optional<Failure> truncation_of(const StoredOutput& output) {
  const std::filesystem::path& path = output.segment->path;
  const std::uint64_t end = output.end();
  std::error_code unknown;
  const std::uint64_t size = std::filesystem::file_size(path, unknown);
  if (unknown || size >= end) return std::nullopt;
  return fail(Code::kDataLoss, "{} was truncated to {} bytes, and this output ends at {}",
              path.string(), size, end);
}

bool is_plausible(const format::IndexEntry& entry, const format::CommitRecord& record) {
  return entry.length > 0 && entry.length <= kMaxPieceBytes &&
         entry.file_offset <= record.index_offset - entry.length;
}

}  // namespace

MappedCopy LikelyEntries::aim_at(const StoredOutput& output, Bytes mapped,
                                 std::uint32_t partition) {
  position = likely_position(output.record, partition);
  count = std::min<std::uint64_t>(2, output.record.piece_count - position);
  return copy_of_entries(output, mapped, position, std::span(entries).first(count));
}

OutputReader::OutputReader(const StoredOutput& output, Bytes mapped, LikelyEntries* at_hand)
    : output_(output),
      mapped_(mapped),
      at_hand_(at_hand),
      seed_(format::seed_of(output.segment->id, output.record.map_id)) {}

Bytes OutputReader::likely_entries(const StoredOutput& output, Bytes mapped,
                                   PartitionRange partitions) {
  const format::CommitRecord& record = output.record;
  // With the entry that says where they end.
  const std::uint64_t end =
      std::min(likely_position(record, partitions.end) + 1, record.piece_count);
  const std::uint64_t begin = std::min(likely_position(record, partitions.begin), end);
  return mapped.subspan(record.index_offset + begin * sizeof(format::IndexEntry),
                        (end - begin) * sizeof(format::IndexEntry));
}

Bytes OutputReader::likely_piece(const StoredOutput& output, Bytes mapped,
                                 std::uint32_t partition) {
  const std::uint64_t position = likely_position(output.record, partition);
  format::IndexEntry entry;
  if (position == output.record.piece_count ||
      !guarded_copy(copy_of_entries(output, mapped, position, {&entry, 1})) ||
      !is_plausible(entry, output.record)) {
    return {};
  }
  return mapped.subspan(entry.file_offset, entry.length);
}

bool OutputReader::seek(std::uint32_t partition, std::uint64_t offset) {
  const format::CommitRecord& record = output_.record;
  const std::pair wanted(partition, offset);
  // The answer is in [low, high]. Empty blocks put the first guess off, so it is corrected once.
  // Then probes gallop away from it until they have passed the answer, and bisect.
  std::uint64_t low = 0;
  std::uint64_t high = record.piece_count;
  std::uint64_t probe = likely_position(record, partition);
  for (std::uint64_t stride = 0; low < high; stride = std::max<std::uint64_t>(1, 2 * stride)) {
    if (!load(std::clamp(probe, low, high - 1))) return false;
    const std::pair found(piece_.partition, piece_.block_offset);
    if (found == wanted) return true;
    if (found < wanted) {
      low = position_ + 1;
      probe = stride == 0 ? position_ + likely_position(record, partition - piece_.partition)
                          : low + std::min(stride - 1, (high - low) / 2);
    } else {
      high = position_;
      probe = high - (stride == 0
                          ? std::min(high, likely_position(record, piece_.partition - partition))
                          : std::min(stride, (high - low + 1) / 2));
    }
  }
  return load(low);
}

bool OutputReader::advance() {
  const std::uint64_t next = position_ + 1;
  if (at_hand_ != nullptr && next - at_hand_->position >= at_hand_->count) {
    const std::span entries = std::span(at_hand_->entries)
                                  .first(std::min<std::uint64_t>(
                                      at_hand_->entries.size(), output_.record.piece_count - next));
    const bool are_copied = guarded_copy(copy_of_entries(output_, mapped_, next, entries));
    at_hand_->position = next;
    at_hand_->count = are_copied ? entries.size() : 0;
  }
  return load(next);
}

bool OutputReader::load(std::uint64_t position) {
  const format::CommitRecord& record = output_.record;
  position_ = position;
  if (position == record.piece_count) {
    piece_ = {.partition = record.partition_count};
    return true;
  }
  if (at_hand_ != nullptr && position - at_hand_->position < at_hand_->count) {
    piece_ = at_hand_->entries[position - at_hand_->position];
  } else {
    faulted_ = !guarded_copy(copy_of_entries(output_, mapped_, position, {&piece_, 1}));
  }
  return !faulted_ && format::is_intact(piece_, seed_ + static_cast<std::uint32_t>(position)) &&
         is_plausible(piece_, record);
}

bool copy_piece(const Segment& segment, Bytes mapped, const format::IndexEntry& piece,
                std::byte* to) {
  return guarded_copy({to, mapped.subspan(piece.file_offset, piece.length), &segment.health()}) &&
         checksum_of({to, piece.length}) == piece.data_checksum;
}

Failure bad_index(const StoredOutput& output, bool is_unreadable) {
  if (is_unreadable) return unreadable(output);
  return truncation_of(output).value_or(
      fail(Code::kDataLoss, "its index in {} fails its checksum", output.segment->path.string()));
}

Failure unreadable(const StoredOutput& output) {
  next_step_waits_on(&output.segment->health());
  if (std::optional<Failure> truncated = truncation_of(output)) return *truncated;
  Failure failure =
      fail(Code::kDataLoss, "{} could not be read from its disk", output.segment->path.string());
  output.segment->health().set_failure(failure.error().message);
  return failure;
}

}  // namespace shuffled
