#include "daemon/store/removals.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <sstream>

#include "common/posix.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongFileBytes = 512 * kKiB;
constexpr std::size_t kTimesKept = 4096;

std::string name_of(const AppKey& app, std::optional<ShuffleId> shuffle) {
  return shuffle ? std::format("{}-{}", app.id(), shuffle->value()) : app.id();
}

std::uint64_t unix_micros_now() { return unix_time() / std::chrono::microseconds(1); }

fs::path older(const fs::path& file) { return file.string() + ".old"; }

}  // namespace

Removal Removal::now(const AppKey& app, std::optional<ShuffleId> shuffle) {
  return {name_of(app, shuffle), unix_micros_now()};
}

std::vector<Removal> read_removals(const fs::path& file) {
  std::vector<Removal> removals;
  for (const fs::path& path : {older(file), file}) {
    std::istringstream lines(read_file(path, 256 * kMiB, O_NOFOLLOW | O_NONBLOCK).value_or(""));
    for (std::string line; std::getline(lines, line);) {
      // One that lacks its full stop was cut short.
      if (!line.ends_with(" .")) continue;
      std::istringstream words(line);
      Removal& removal = removals.emplace_back();
      words >> removal.what >> removal.unix_micros >> std::hex;
      for (std::uint64_t id = 0; words >> id;) removal.segment_ids.push_back(id);
    }
  }
  return removals;
}

Status append_removal(const fs::path& file, const Removal& removal) {
  std::string line =
      std::format("\n{} {}", removal.what.empty() ? "-" : removal.what, removal.unix_micros);
  for (const std::uint64_t id : removal.segment_ids) line += std::format(" {:016x}", id);
  line += " .";
  const auto opened = open_file(file, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK);
  SHUFFLED_TRY(opened);
  SHUFFLED_TRY(write_all(opened->get(), bytes_of(line)));
  // Only the line that crosses the mark, so that two writers do not both rename.
  const auto end = static_cast<std::size_t>(::lseek(opened->get(), 0, SEEK_CUR));
  if (end / kLongFileBytes > (end - line.size()) / kLongFileBytes) {
    ::rename(file.c_str(), older(file).c_str());
  }
  return {};
}

void RemovalTimes::add(const Removal& removal) {
  const Lock lock(mutex_);
  if (newer_.size() >= kTimesKept) older_ = std::exchange(newer_, {});
  newer_[removal.what] = removal.unix_micros;
}

bool RemovalTimes::has_one_since(const AppKey& app, ShuffleId shuffle,
                                 std::uint64_t unix_micros) const {
  for (const std::string& name : {name_of(app, shuffle), name_of(app, std::nullopt)}) {
    const Lock lock(mutex_);
    for (const Times* times : {&newer_, &older_}) {
      const auto found = times->find(name);
      if (found == times->end()) continue;
      // One in the future is from before the clock was set back.
      if (found->second >= unix_micros && found->second <= unix_micros_now()) return true;
    }
  }
  return false;
}

}  // namespace shuffled
