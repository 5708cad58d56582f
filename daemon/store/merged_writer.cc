#include "daemon/store/merged_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "daemon/store/disk_room.h"

namespace shuffled {
namespace {

// Small enough to stay in the processor's cache.
constexpr std::size_t kMergedWriteBytes = 256 * kKiB;
// The file goes to the disk as it grows. Left to pile up, its dirty pages would have the kernel
// write the sources too.
constexpr std::uint64_t kWriteBackStep = 4 * kMiB;
constexpr std::uint64_t kWriteBackLag = 4 * kWriteBackStep;

}  // namespace

MergedWriter::MergedWriter(Segment& segment, Descriptor file, Budget& budget, bool stays_in_cache)
    : segment_(segment),
      file_(std::move(file)),
      budget_(budget),
      stays_in_cache_(stays_in_cache),
      written_(format::aligned(segment.merge->partitions_offset() +
                                   segment.merge->partition_count * sizeof(format::PartitionRecord),
                               format::kDataStart)),
      partition_start_(written_) {}

Result<std::byte*> MergedWriter::room_for(std::uint32_t partition) {
  if (buffer_.empty() || partition > partitions_.size()) {
    SHUFFLED_TRY(end_partitions_before(partition));
  }
  if (used_ >= kMergedWriteBytes) SHUFFLED_TRY(flush(kMergedWriteBytes));
  if (index_.size() == index_.capacity()) {
    const std::size_t capacity = std::max<std::size_t>(256, 2 * index_.size());
    auto memory = budget_.reserve(capacity * sizeof(format::IndexEntry), "a merge");
    SHUFFLED_TRY(memory);
    index_.reserve(capacity);
    index_memory_ = std::move(*memory);
  }
  return &buffer_[used_];
}

void MergedWriter::add(std::uint32_t place, const format::IndexEntry& piece) {
  index_.push_back({size(), piece.block_offset, place, piece.length, piece.data_checksum});
  used_ += piece.length;
}

Status MergedWriter::end_partitions_before(std::uint32_t partition) {
  if (buffer_.empty()) {
    const std::size_t count = segment_.merge->partition_count;
    auto memory = budget_.reserve(
        kMergedWriteBytes + kMaxPieceBytes + count * sizeof(format::PartitionRecord), "a merge");
    SHUFFLED_TRY(memory);
    memory_ = std::move(*memory);
    buffer_.resize(kMergedWriteBytes + kMaxPieceBytes);
    partitions_.reserve(count);
  }
  while (partitions_.size() < partition) {
    const auto ended = static_cast<std::uint32_t>(partitions_.size());
    constexpr std::array<std::byte, sizeof(format::IndexEntry)> kPadding{};
    SHUFFLED_TRY(
        append(std::span(kPadding).first(format::aligned(size(), kPadding.size()) - size())));
    format::PartitionRecord& record =
        partitions_.emplace_back(partition_start_, size(), index_.size());
    record.own_checksum =
        format::record_checksum(record, format::merge_seed_of(segment_.id) + 1 + ended);
    std::uint32_t seed = format::seed_of(segment_.id, ended);
    for (format::IndexEntry& entry : index_) {
      entry.own_checksum = format::record_checksum(entry, seed++);
    }
    SHUFFLED_TRY(append(std::as_bytes(std::span(index_))));
    index_.clear();
    partition_start_ = size();
  }
  return {};
}

Status MergedWriter::append(Bytes bytes) {
  while (!bytes.empty()) {
    if (used_ >= kMergedWriteBytes) SHUFFLED_TRY(flush(kMergedWriteBytes));
    const std::size_t part = std::min(bytes.size(), kMaxPieceBytes);
    std::memcpy(&buffer_[used_], bytes.data(), part);
    used_ += part;
    bytes = bytes.subspan(part);
  }
  return {};
}

Status MergedWriter::flush(std::size_t size) {
  SHUFFLED_TRY(write(std::span(buffer_).first(size), written_));
  written_ += size;
  used_ -= size;
  std::memmove(buffer_.data(), buffer_.data() + size, used_);
  return written_ - sent_to_disk_ < kWriteBackStep ? Status() : write_back();
}

// Waiting takes the report of a failed write away from the sync at the end.
Status MergedWriter::write_back() {
  const auto ask = [this](std::uint64_t end, unsigned flags) {
    next_step_waits_on(&segment_.health());
    return ::sync_file_range(file_.get(), 0, static_cast<off_t>(end), flags) == 0 ||
           errno == ENOSYS;
  };
  sent_to_disk_ = written_;
  if (!ask(written_, SYNC_FILE_RANGE_WRITE)) return fail_errno(errno, "cannot write");
  if (written_ <= kWriteBackLag) return {};
  const std::uint64_t end = written_ - kWriteBackLag;
  if (!ask(end, SYNC_FILE_RANGE_WAIT_AFTER)) return fail_errno(errno, "cannot write");
  leave_cache(end);
  return {};
}

void MergedWriter::leave_cache(std::uint64_t end) {
  if (stays_in_cache_) return;
  ::posix_fadvise(file_.get(), 0, static_cast<off_t>(end), POSIX_FADV_DONTNEED);
}

Status MergedWriter::write(Bytes bytes, std::uint64_t offset) {
  next_step_waits_on(&segment_.health());
  const RoomClaim claim(*segment_.directory, bytes.size());
  // As if its user held far more, so that it gives way to publishes when the disk fills.
  constexpr std::uint64_t kGivingWay = 16;
  SHUFFLED_TRY(claim.check(kGivingWay * written_));
  return write_at(file_, bytes, offset);
}

Status MergedWriter::finish(std::span<const StoredOutput> outputs,
                            std::span<const std::uint64_t> source_ids) {
  format::MergeRecord& merge = *segment_.merge;
  SHUFFLED_TRY(end_partitions_before(merge.partition_count));
  SHUFFLED_TRY(flush(used_));
  std::vector<format::CommitRecord> commits;
  for (const StoredOutput& output : outputs) {
    const std::uint32_t seed = format::seed_of(segment_.id, commits.size());
    commits.emplace_back(output.record).own_checksum = format::record_checksum(output.record, seed);
  }
  SHUFFLED_TRY(write(std::as_bytes(std::span(commits)), format::MergeRecord::kCommitsOffset));
  SHUFFLED_TRY(write(std::as_bytes(source_ids), merge.sources_offset()));
  SHUFFLED_TRY(write(std::as_bytes(std::span(partitions_)), merge.partitions_offset()));
  // With no piece at all, nothing has been written that far.
  if (::ftruncate(file_.get(), static_cast<off_t>(written_)) != 0) {
    return fail_errno(errno, "cannot extend");
  }
  if (!is_still_at(file_, segment_.path)) return fail(Code::kInternal, "its file was deleted");
  merge.file_size = segment_.committed_end = written_;
  merge.sources_checksum = checksum_of(std::as_bytes(source_ids));
  merge.own_checksum = format::record_checksum(merge, format::merge_seed_of(segment_.id));
  next_step_waits_on(&segment_.health());
  if (::fdatasync(file_.get()) != 0) return fail_errno(errno, "cannot sync");
  leave_cache(written_);
  return {};
}

Status MergedWriter::commit() {
  next_step_waits_on(&segment_.health());
  return write_merge_record(segment_, file_);
}

}  // namespace shuffled
