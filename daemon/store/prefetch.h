// Has the disk read exactly what will be needed of a mapping, in large requests. A page fault would
// read a fixed amount around its page instead, and wait for it.
#pragma once

#include <cstdint>
#include <vector>

#include "daemon/store/segment.h"

namespace shuffled {

// Starts the reads, unless the disk hangs. `mapped` is the segment's start.
void start_reading(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end);

// Takes whole pages out of the page cache, but for those that are dirty or in use.
void evict(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end);

// For a stretch that may be too long to read at once.
class Prefetch {
 public:
  Prefetch(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end,
           std::size_t chunk);

  // Starts reading the chunk with this offset, and the next, unless it has done so before.
  void reach(std::uint64_t offset) {
    if (offset - last_chunk_ >= chunk_) reach_new(offset);
  }

 private:
  void reach_new(std::uint64_t offset);

  const Segment* segment_;
  Bytes mapped_;
  std::uint64_t begin_;
  std::uint64_t end_;
  std::size_t chunk_;
  std::uint64_t last_chunk_ = format::kLargestFile;
  std::vector<bool> is_started_;
};

}  // namespace shuffled
