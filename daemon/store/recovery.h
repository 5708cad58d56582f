// Finds what the data directories hold at the start, and discards what should not be there.
#pragma once

#include <vector>

#include "daemon/store/data_directories.h"
#include "daemon/store/removals.h"
#include "daemon/store/segment.h"

namespace shuffled {

struct Recovered {
  // Each has a commit.
  std::vector<RecoveredSegment> segments;
  // Those that are of no use. Their disk may have resisted, so the caller must unlink them again.
  std::vector<std::shared_ptr<Segment>> leftovers;
  // Those that are not served, but must go when their shuffle does.
  std::vector<std::shared_ptr<Segment>> unread;
  std::size_t damaged_records = 0;
};

// Opens and settles the directories. `removals` are this daemon's own, from this boot.
Result<Recovered> recover(DataDirectories& directories, const std::vector<Removal>& removals);

// Where removals are noted that another directory has resisted or missed.
inline std::filesystem::path removals_file_in(const DataDirectory& directory) {
  return directory.path / "removed";
}

}  // namespace shuffled
