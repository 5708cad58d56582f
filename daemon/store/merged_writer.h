// Writes the file of a merged segment, one partition after another.
#pragma once

#include <span>
#include <vector>

#include "daemon/store/shuffle.h"

namespace shuffled {

// Every call may block on the disk. After a failure, only destroy it.
class MergedWriter {
 public:
  // The segment's merge record has its counts, and `file` its header.
  MergedWriter(Segment& segment, Descriptor file, Budget& budget, bool stays_in_cache);

  // Where the bytes of the next piece go. Partitions must not fall.
  Result<std::byte*> room_for(std::uint32_t partition);
  // Takes those bytes as a piece of the output at `place`.
  void add(std::uint32_t place, const format::IndexEntry& piece);

  // Ends the last partition, and puts all but the merge record on the disk.
  Status finish(std::span<const StoredOutput> outputs, std::span<const std::uint64_t> source_ids);
  // Puts that there too. After a failure, it may be there or not.
  Status commit();

  std::uint64_t size() const { return written_ + used_; }

 private:
  Status end_partitions_before(std::uint32_t partition);
  Status append(Bytes bytes);
  Status flush(std::size_t size);
  Status write_back();
  void leave_cache(std::uint64_t end);
  Status write(Bytes bytes, std::uint64_t offset);

  Segment& segment_;
  Descriptor file_;
  Budget& budget_;
  const bool stays_in_cache_;
  std::vector<std::byte> buffer_;
  std::size_t used_ = 0;
  std::uint64_t written_;
  std::uint64_t sent_to_disk_ = 0;
  std::uint64_t partition_start_;
  std::vector<format::PartitionRecord> partitions_;
  std::vector<format::IndexEntry> index_;
  Reservation memory_;
  Reservation index_memory_;
};

}  // namespace shuffled
