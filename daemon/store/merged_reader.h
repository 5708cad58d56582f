// Reads a range of partitions of a merged segment's outputs, one output after another.
#pragma once

#include <optional>

#include "daemon/store/output_reader.h"
#include "daemon/store/prefetch.h"

namespace shuffled {

// It steps as an OutputReader does, and is quickest when the outputs come in their stored order.
class MergedReader {
 public:
  // `mapped` is all of the segment. This starts the disk's first reads.
  MergedReader(const Segment& segment, Bytes mapped, PartitionRange partitions);
  MergedReader(const MergedReader&) = delete;
  MergedReader& operator=(const MergedReader&) = delete;

  // For a shuffle that has outgrown the page cache. If its readers come in order, this reads ahead
  // of them and evicts behind them. Left to itself, the kernel would evict what they have yet to
  // read.
  void follow_sweep(std::uint64_t most_ahead);

  // Moves to the first piece at or after this offset, of the output at `place`.
  [[nodiscard]] bool seek(std::uint32_t place, std::uint32_t partition, std::uint64_t offset);
  [[nodiscard]] bool advance() { return index_->advance() && settle(); }

  // Past the output's last piece in the range, its partition is the range's end.
  const format::IndexEntry& piece() const { return piece_; }

  Failure failure() const { return index_ ? index_->failure() : bad_index(open_, faulted_); }

 private:
  std::optional<format::PartitionRecord> record_of(std::uint32_t partition);
  bool open(std::uint32_t partition, std::uint64_t offset);
  bool settle();

  const Segment& segment_;
  Bytes mapped_;
  PartitionRange partitions_;
  Sweep::Stretch stretch_;
  // One for the pieces and one for the indexes, since each remembers where it last was.
  std::optional<Prefetch> pieces_ahead_;
  std::optional<Prefetch> index_ahead_;
  bool faulted_ = false;

  std::uint32_t place_ = 0;
  format::IndexEntry piece_{};
  // The partition that is open, as an output whose map id is that partition.
  StoredOutput open_;
  LikelyEntries at_hand_;
  std::optional<OutputReader> index_;
};

}  // namespace shuffled
