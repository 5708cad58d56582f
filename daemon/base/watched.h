// Work that can hang on a disk, for the start and the stop, when no pool is being watched.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "daemon/base/progress.h"

namespace shuffled {

struct WatchedJob {
  std::shared_ptr<Suspect> suspect;
  // It must own all that it uses, in case that it is left behind.
  std::function<void()> work;
};

// Runs the jobs side by side, and returns which of them finished. One that takes no step for
// `patience` is left behind, and counts against its suspect until it ends.
std::vector<bool> run_watched(std::vector<WatchedJob> jobs, std::chrono::milliseconds patience);

}  // namespace shuffled
