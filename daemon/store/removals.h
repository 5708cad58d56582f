// What has been removed lately, so that neither a retry nor a restart brings it back.
// docs/storage-format.md has the files' format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/threads.h"
#include "daemon/store/app_key.h"

namespace shuffled {

struct Removal {
  // The app's id and, unless it went as a whole, the shuffle's. Empty if it names segments only.
  std::string what;
  std::uint64_t unix_micros = 0;
  std::vector<std::uint64_t> segment_ids;

  static Removal now(const AppKey& app, std::optional<ShuffleId> shuffle);
};

// Oldest first. What cannot be read is passed over.
std::vector<Removal> read_removals(const std::filesystem::path& file);
// Once the file is long, it becomes FILE.old, so the oldest removals are forgotten.
Status append_removal(const std::filesystem::path& file, const Removal& removal);

// The latest removals' times. Safe to use from any thread.
class RemovalTimes {
 public:
  void add(const Removal& removal);
  bool has_one_since(const AppKey& app, ShuffleId shuffle, std::uint64_t unix_micros) const;

 private:
  using Times = std::map<std::string, std::uint64_t>;

  mutable Mutex mutex_;
  Times newer_ SHUFFLED_GUARDED_BY(mutex_);
  Times older_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
