// Read-only mappings of segments, bounded in number. They hold no descriptor.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "common/posix.h"
#include "common/threads.h"
#include "daemon/store/segment.h"

namespace shuffled {

// Safe to use from any thread.
class MappingCache {
 public:
  explicit MappingCache(std::size_t limit) : limit_(limit) {}

  // A mapping of at least the first `size` bytes, which stays valid after it leaves the cache.
  Result<std::shared_ptr<const Mapping>> get(const Segment& segment, std::uint64_t size);

  // A mapping keeps an unlinked file's blocks in use.
  void forget(const Segment& segment);

  // Gives back the page tables of segments that nobody reads any more.
  void drop_unused_since(Clock::time_point time);

 private:
  struct Entry {
    std::shared_ptr<const Mapping> mapping;
    Clock::time_point last_used;
  };

  const std::size_t limit_;
  // Unmapping is slow, so entries are destroyed after it is released.
  Mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
