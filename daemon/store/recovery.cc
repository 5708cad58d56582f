#include "daemon/store/recovery.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "daemon/base/log.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

struct Contents {
  std::vector<RecoveredSegment> segments;
  std::vector<Removal> removals;
  std::vector<fs::path> headless;
};

// `owner` is only pointed at, since this may outlive it.
Status read_directory(const DataDirectory& directory, const DataDirectory* owner, Contents& found) {
  found.removals = read_removals(removals_file_in(directory));
  std::error_code error;
  // Sorted, so that the outcome does not depend on the file system's own order.
  std::set<fs::path> paths;
  for (fs::directory_iterator entry(directory.segments(), error); entry != end(entry);
       entry.increment(error)) {
    next_step_waits_on(nullptr);
    if (entry->path().extension() == ".seg") paths.insert(entry->path());
  }
  for (const fs::path& path : paths) {
    next_step_waits_on(nullptr);
    auto read = read_segment(owner, path);
    if (!read && read.error().code != Code::kInternal) return Failure(read.error());
    if (!read) {
      log::warning("{}; its outputs are not served", read.error().message);
    } else if (std::optional<RecoveredSegment>& segment = *read) {
      found.segments.push_back(std::move(*segment));
    } else {
      found.headless.push_back(path);
    }
  }
  return error ? fail_errno(error.value(), "cannot list its segments") : Status();
}

// Cuts off what a crash left unfinished. The job owns its list, since it may hang.
DataDirectories::Job tidying(const Contents& contents) {
  std::vector<std::pair<fs::path, off_t>> sizes;
  for (const fs::path& path : contents.headless) {
    log::warning("removing {}, whose header is missing or damaged", path.string());
    sizes.emplace_back(path, 0);
  }
  for (const RecoveredSegment& found : contents.segments) {
    const std::uint64_t size = found.commits.empty() ? 0 : found.segment->committed_end;
    if (found.file_size > size) sizes.emplace_back(found.segment->path, size);
  }
  return [sizes] {
    for (const auto& [path, size] : sizes) {
      next_step_waits_on(nullptr);
      if (size == 0) {
        ::unlink(path.c_str());
      } else if (const auto file = open_file(path, O_WRONLY | O_NOFOLLOW)) {
        std::ignore = ::ftruncate(file->get(), size);
      }
    }
    return Status();
  };
}

// Tells the segments of removed shuffles from the others.
class Removed {
 public:
  void add(const std::vector<Removal>& removals) {
    for (const Removal& removal : removals) {
      times_.add(removal);
      ids_.insert(removal.segment_ids.begin(), removal.segment_ids.end());
    }
  }

  // No removal could name the segments of a directory that was away. Only there is the clock
  // trusted, since one that was set back would cost live outputs.
  bool covers(const RecoveredSegment& found, bool was_away) const {
    return ids_.contains(found.segment->id) ||
           (was_away && times_.has_one_since(found.label.app, found.label.shuffle,
                                             found.commits.back().unix_nanoseconds / 1000));
  }

 private:
  std::set<std::uint64_t> ids_;
  RemovalTimes times_;
};

// Everything is read before anything is changed, so that data from a later release stays whole.
Result<std::vector<Contents>> read_all(DataDirectories& directories) {
  const std::vector<DataDirectory>& all = directories.all();
  std::vector<std::shared_ptr<Contents>> found(all.size());
  const auto outcomes = directories.run_on_each([&](std::size_t index) -> DataDirectories::Job {
    found[index] = std::make_shared<Contents>();
    return [directory = all[index], owner = &all[index], into = found[index]] {
      return read_directory(directory, owner, *into);
    };
  });
  std::vector<Contents> contents(all.size());
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (!outcomes[index]) SHUFFLED_TRY(directories.leave_out(index, outcomes[index].error()));
    if (all[index].is_open) contents[index] = std::move(*found[index]);
  }
  return contents;
}

}  // namespace

Result<Recovered> recover(DataDirectories& directories, const std::vector<Removal>& removals) {
  SHUFFLED_TRY(directories.open());
  auto contents = read_all(directories);
  SHUFFLED_TRY(contents);
  directories.run_on_each([&](std::size_t index) { return tidying((*contents)[index]); });

  Removed removed;
  for (const Contents& one : *contents) removed.add(one.removals);
  removed.add(removals);
  Recovered recovered;
  std::set<std::string> node_ids;
  for (std::size_t index = 0; index < contents->size(); ++index) {
    recovered.damaged_records += (*contents)[index].headless.size();
    const bool was_away = directories.has_been_away(index);
    for (RecoveredSegment& found : (*contents)[index].segments) {
      Segment& segment = *found.segment;
      recovered.damaged_records += found.damaged_commits;
      if (found.damaged_commits > 0) {
        log::warning("{} has {} damaged commit records; their outputs are lost",
                     segment.path.string(), found.damaged_commits);
      }
      if (found.commits.empty()) continue;
      if (removed.covers(found, was_away)) {
        recovered.leftovers.push_back(found.segment);
        continue;
      }
      if (segment.node_id.empty()) segment.node_id = directories.unlabelled_node_id(index);
      node_ids.insert(segment.node_id);
      recovered.segments.push_back(std::move(found));
    }
  }
  SHUFFLED_TRY(directories.settle(node_ids));
  return recovered;
}

}  // namespace shuffled
