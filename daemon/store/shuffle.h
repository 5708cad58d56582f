// What one daemon holds of one shuffle: its segments, and where each committed output is.
#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/threads.h"
#include "daemon/base/keyed_lock.h"
#include "daemon/store/accounts.h"
#include "daemon/store/mapping_cache.h"
#include "daemon/store/segment.h"

namespace shuffled {

struct StoredOutput {
  // Lives as long as the shuffle. Null in the result of a failed look-up.
  const Segment* segment = nullptr;
  format::CommitRecord record{};
};

// An output's places in the list and the hash table, which may be under half full.
inline constexpr std::size_t kOutputCost = 192;
// An app, a shuffle or a segment, with its name or path.
inline constexpr std::size_t kEntryCost = kKiB;

// The header and the first commit records. The rest of the preamble is a hole until it is used.
inline constexpr std::size_t kSegmentDiskCost = 4 * kKiB;

struct Usage {
  std::uint64_t outputs = 0;
  std::uint64_t bytes = 0;

  Usage& operator+=(const Usage& other) {
    outputs += other.outputs;
    bytes += other.bytes;
    return *this;
  }
};

// Safe to use from any thread. Only commit() touches the disk.
class Shuffle {
 public:
  explicit Shuffle(Reservation memory) : charge_{std::move(memory)} {}

  void find(std::span<const std::uint64_t> map_ids, std::span<StoredOutput> found) const;
  StoredOutput find(MapId map) const;

  // False if the shuffle was removed meanwhile; the file is then the caller's to unlink.
  [[nodiscard]] bool add_segment(std::shared_ptr<Segment> segment, Charge charge);
  // For a segment that never got a commit.
  void drop_segment(const Segment& segment);
  // A writer takes a segment for itself, and puts it back when its output has ended.
  std::shared_ptr<Segment> take_idle_segment(const DataDirectory& directory);
  void put_idle_segment(std::shared_ptr<Segment> segment);

  // Commits `record` unless its map id is taken by an output other than `replaced`. Returns
  // whichever output holds the map id.
  Result<StoredOutput> commit(Segment& segment, const Descriptor& file, format::CommitRecord record,
                              const StoredOutput& replaced, Charge charge);

  // Registers a record that is on disk. Of two for one map id, the later counts: the earlier was
  // damaged, or is left over from a removal that a crash cut short. False if the shuffle was
  // removed meanwhile.
  [[nodiscard]] bool register_output(const Segment& segment, const format::CommitRecord& record,
                                     Charge charge);

  // From here on it takes no segment and no output, so usage() is all that the removal takes.
  void mark_removed();
  bool is_removed() const { return removed_; }

  std::vector<std::shared_ptr<Segment>> segments() const;
  Usage usage() const;
  std::uint64_t bytes_in(const DataDirectory& directory) const;

 private:
  struct OwnedSegment {
    std::shared_ptr<Segment> segment;
    Charge charge;
  };

  // Held from choosing the winner of a map id until its record is written and registered.
  KeyedLock<std::uint64_t> committing_;
  std::atomic<bool> removed_ = false;

  mutable SharedMutex mutex_;
  // In the order of their commits, which is about the order that readers name them in.
  std::vector<StoredOutput> outputs_ SHUFFLED_GUARDED_BY(mutex_);
  boost::unordered_flat_map<std::uint64_t, std::size_t> places_ SHUFFLED_GUARDED_BY(mutex_);
  std::map<std::filesystem::path, OwnedSegment> segments_ SHUFFLED_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Segment>> idle_segments_ SHUFFLED_GUARDED_BY(mutex_);
  std::map<const DataDirectory*, std::uint64_t> bytes_ SHUFFLED_GUARDED_BY(mutex_);
  Charge charge_ SHUFFLED_GUARDED_BY(mutex_);
};

Failure shuffle_removed();

}  // namespace shuffled
