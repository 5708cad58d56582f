// Rewrites the outputs of several segments in the order of their partitions, and drops those
// segments. At every moment, a crash or a power cut leaves either them or the new one.
#pragma once

#include <memory>
#include <queue>

#include <map>
#include "daemon/store/leftovers.h"
#include "daemon/store/merge_plan.h"

namespace shuffled {

class MergedWriter;

// Use it from one thread at a time. Every call may block on the disk, the destructor too, which
// discards a merge that is not done.
class Merge {
 public:
  struct Parts {
    MappingCache& mappings;
    Leftovers& leftovers;
  };

  Merge(MergePlan plan, Parts parts);
  Merge(const Merge&) = delete;
  Merge& operator=(const Merge&) = delete;
  ~Merge();

  // Moves a few MiB. After a failure, only destroy it. A source that fails with kDataLoss is left
  // out of later merges, and kAborted means that the shuffle was removed.
  Status step();
  bool is_done() const { return is_done_; }

  const MergePlan& plan() const { return plan_; }
  // In the blocks of all its outputs.
  std::uint64_t bytes() const { return bytes_; }

 private:
  struct Input;
  // The partition of an input's next piece, and the input's place.
  using Turn = std::pair<std::uint32_t, std::uint32_t>;

  Status take_step();
  Status open_inputs();
  Result<std::shared_ptr<const Mapping>> mapping_of(const Segment& source);
  Status create_file();
  Status copy_next_piece();
  Failure blame(const Segment& source, Error error);
  Status switch_over();

  const MergePlan plan_;
  Parts parts_;
  // In the order of their map ids, in which readers mostly name them.
  std::vector<StoredOutput> outputs_;
  std::uint64_t bytes_ = 0;
  Reservation memory_;
  std::map<std::uint64_t, std::shared_ptr<const Mapping>> mappings_;
  std::vector<std::unique_ptr<Input>> inputs_;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns_;
  std::shared_ptr<Segment> merged_;
  std::unique_ptr<MergedWriter> writer_;
  const Segment* damaged_ = nullptr;
  bool may_be_committed_ = false;
  bool is_done_ = false;
};

}  // namespace shuffled
