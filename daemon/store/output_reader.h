// Reads one output that is not merged, or one merged partition, through its segment's mapping.
#pragma once

#include <array>
#include <cstdint>

#include "daemon/store/guarded_copy.h"
#include "daemon/store/shuffle.h"

namespace shuffled {

// For an output whose bytes a guarded copy could not read.
Failure unreadable(const StoredOutput& output);
// For one whose index could not be read, or else is damaged.
Failure bad_index(const StoredOutput& output, bool is_unreadable);

// False if it cannot be read, or fails its checksum.
[[nodiscard]] bool copy_piece(const Segment& segment, Bytes mapped, const format::IndexEntry& piece,
                              std::byte* to);

// The index entry at which a partition probably starts, and the next, which says where it ends.
// They are copied for many outputs at once, and checked only when they are used. A reader that goes
// past them puts the next ones here.
struct LikelyEntries {
  std::uint64_t position = 0;
  std::size_t count = 0;
  std::array<format::IndexEntry, 16> entries;

  // Returns the copy that fills them. Set `count` to 0 if it is not made.
  MappedCopy aim_at(const StoredOutput& output, Bytes mapped, std::uint32_t partition);
};

// Steps through an output's pieces in order. It runs once per block, so its steps report a plain
// false, and failure() builds the error afterwards.
class OutputReader {
 public:
  // `mapped` is the start of the segment, and covers the output.
  OutputReader(const StoredOutput& output, Bytes mapped, LikelyEntries* at_hand = nullptr);

  // Guesses at what a read will need, for loading it early. The second one reads an index entry,
  // and is empty if it cannot.
  static Bytes likely_entries(const StoredOutput& output, Bytes mapped, PartitionRange partitions);
  static Bytes likely_piece(const StoredOutput& output, Bytes mapped, std::uint32_t partition);

  // Moves to the first piece at or after this place.
  [[nodiscard]] bool seek(std::uint32_t partition, std::uint64_t offset);
  [[nodiscard]] bool advance();

  // Past the last piece, its partition is the output's partition count.
  const format::IndexEntry& piece() const { return piece_; }

  Failure failure() const { return bad_index(output_, faulted_); }

 private:
  bool load(std::uint64_t position);

  const StoredOutput& output_;
  Bytes mapped_;
  LikelyEntries* at_hand_;
  std::uint32_t seed_;
  std::uint64_t position_ = 0;
  format::IndexEntry piece_{};
  bool faulted_ = false;
};

}  // namespace shuffled
