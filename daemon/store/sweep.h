// Follows readers who take a merged segment's partitions in about their order, as tasks do.
#pragma once

#include <cstdint>

#include "common/threads.h"
#include "common/types.h"

namespace shuffled {

// Safe to use from any thread.
class Sweep {
 public:
  struct Stretch {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };
  // Either may be empty. No stretch is given twice in one sweep.
  struct Advice {
    Stretch wanted_soon;
    Stretch done_with;
  };

  // What is wanted soon may reach past the file's end.
  Advice note_read(Stretch read, std::uint64_t most_ahead);

 private:
  Mutex mutex_;
  // How far from the front readers may still be at work. It never shrinks, since evicting too late
  // costs little, and too early a second read.
  std::uint64_t slack_ SHUFFLED_GUARDED_BY(mutex_) = 2 * kMiB;
  std::uint64_t start_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::uint64_t bytes_read_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::uint64_t behind_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::uint64_t front_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::uint64_t ahead_ SHUFFLED_GUARDED_BY(mutex_) = 0;
};

}  // namespace shuffled
