// Stores one map output, from its first piece to its commit.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "daemon/store/registry.h"

namespace shuffled {

// Pieces as a client sent them: unchecked, and back to back in `data`.
struct Pieces {
  std::span<const std::uint32_t> partitions;
  std::span<const std::uint32_t> lengths;
  // Empty if the client made none.
  std::span<const std::uint32_t> checksums;
  Bytes data;
};

struct OutputName {
  ShuffleId shuffle;
  MapId map;
  std::uint32_t partition_count = 0;
};

struct Committed {
  // False if another token won the map id, in which case the rest describes the winner.
  bool is_ours = false;
  std::uint32_t partition_count = 0;
  std::uint64_t size = 0;
};

// Use it from one thread at a time. Every call may block on the disk, the destructor too, which
// discards an output that was not committed. After a failure, only destroy it.
class OutputWriter {
 public:
  // `directories` are tried in order, but those that have failed come last.
  OutputWriter(OutputName name, Registry::Pin app, std::shared_ptr<Shuffle> shuffle,
               std::vector<const DataDirectory*> directories, MappingCache& mappings,
               Leftovers& leftovers);
  OutputWriter(const OutputWriter&) = delete;
  OutputWriter& operator=(const OutputWriter&) = delete;
  ~OutputWriter();

  Status append(const Pieces& pieces);
  Result<Committed> commit(const format::CommitToken& token, std::uint64_t size);

 private:
  Status take_segment();
  Status take_segment_in(const DataDirectory& directory);
  void return_segment();
  Status index_piece(std::uint32_t partition, Bytes bytes, const std::uint32_t* checksum);
  Failure blame_directory(Error error) const;
  Status write(Bytes bytes, std::uint64_t offset);
  Result<format::CommitRecord> write_index(const format::CommitToken& token);

  OutputName name_;
  Registry::Pin app_;
  std::shared_ptr<Shuffle> shuffle_;
  std::vector<const DataDirectory*> directories_;
  MappingCache& mappings_;
  Leftovers& leftovers_;

  std::shared_ptr<Segment> segment_;
  Descriptor file_;
  bool has_uncommitted_bytes_ = false;
  std::uint64_t size_ = 0;
  std::vector<format::IndexEntry> index_;
  Reservation index_memory_;
  Reservation disk_;
};

}  // namespace shuffled
