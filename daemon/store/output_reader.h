// Reads one committed output through its segment's mapping.
#pragma once

#include <cstdint>

#include "daemon/store/shuffle.h"

namespace shuffled {

// Steps through an output's pieces in order. It runs once per block, so its steps report a plain
// false, and failure() builds the error afterwards.
class OutputReader {
 public:
  // `mapped` is the start of the segment, and covers the output.
  OutputReader(const StoredOutput& output, Bytes mapped);

  // Guesses at what a read will need, for loading it early. The second one reads an index entry,
  // and is empty if it cannot.
  static Bytes likely_entries(const StoredOutput& output, Bytes mapped, PartitionRange partitions);
  static Bytes likely_piece(const StoredOutput& output, Bytes mapped, std::uint32_t partition);

  // Moves to the first piece at or after this place.
  [[nodiscard]] bool seek(std::uint32_t partition, std::uint64_t offset);
  [[nodiscard]] bool advance() { return load(position_ + 1); }
  // Only for the bytes of pieces that it has been at.
  [[nodiscard]] bool copy(std::uint64_t file_offset, MutableBytes to);

  // Past the last piece, its partition is the output's partition count.
  const format::IndexEntry& piece() const { return piece_; }

  Failure failure() const;

 private:
  bool load(std::uint64_t position);

  const StoredOutput& output_;
  Bytes mapped_;
  std::uint32_t seed_;
  std::uint64_t position_ = 0;
  format::IndexEntry piece_{};
  bool faulted_ = false;
};

// Reads all of an output. True only if it is sure to fail a fetch.
bool is_damaged(const StoredOutput& output, MappingCache& mappings);

}  // namespace shuffled
