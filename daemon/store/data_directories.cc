#include "daemon/store/data_directories.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>

#include "daemon/base/log.h"
#include "daemon/store/format.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNodeFile = "node.json";

struct NodeFile {
  std::uint32_t format = 0;
  std::string node_id;
  std::uint64_t generation = 0;
  std::string directory_id;
  // Every directory that the node used, so that the loss of one is noticed.
  std::vector<std::string> directory_ids;
  std::string boot_id;
  bool running = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeFile, format, node_id, generation, directory_id,
                                   directory_ids, boot_id, running)

// Nothing for a new, wiped or damaged directory.
Result<std::optional<NodeFile>> read_node_file(const fs::path& path) {
  const auto text = read_file(path);
  if (!text && text.error().code == Code::kNotFound) return std::nullopt;
  SHUFFLED_TRY(text);
  try {
    const auto json = nlohmann::json::parse(*text);
    const auto version = json.at("format").get<std::uint64_t>();
    if (version > format::kVersion) return newer_format(path, version);
    return json.get<NodeFile>();
  } catch (const nlohmann::json::exception& damage) {
    log::warning("{} is damaged, and will be replaced: {}", path.string(), damage.what());
    return std::nullopt;
  }
}

Status replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = path.string() + ".new";
  const auto file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  SHUFFLED_TRY(file);
  SHUFFLED_TRY(write_all(file->get(), bytes_of(content)));
  const auto directory = open_file(path.parent_path(), O_RDONLY | O_DIRECTORY);
  SHUFFLED_TRY(directory);
  if (::fsync(file->get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0 ||
      ::fsync(directory->get()) != 0) {
    return fail_errno(errno, "cannot save the node's identity");
  }
  return {};
}

Result<std::optional<NodeFile>> open_directory(DataDirectory& directory) {
  SHUFFLED_TRY(make_directory(directory.path, 0700));
  // Whoever owns the directory can swap the files in it, and anyone can make one in /var/tmp.
  struct stat status{};
  if (::geteuid() != 0 && ::stat(directory.path.c_str(), &status) == 0 && status.st_uid != 0 &&
      status.st_uid != ::geteuid()) {
    return fail(Code::kPermissionDenied, "it belongs to another user, uid {}", status.st_uid);
  }
  auto lock = lock_file(directory.path / "lock");
  SHUFFLED_TRY(lock);
  directory.lock = std::move(*lock);
  auto found = read_node_file(directory.path / kNodeFile);
  SHUFFLED_TRY(found);
  std::error_code ignored;
  const bool whole = *found && fs::exists(directory.segments(), ignored);
  directory.id = whole ? found->value().directory_id : random_hex(8);
  SHUFFLED_TRY(make_directory(directory.segments(), 0700));
  return found;
}

// Of the directory or, if it is gone, of the nearest one above it.
dev_t device_of(fs::path path) {
  struct stat status{};
  while (::stat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  return status.st_dev;
}

bool is_missing(const fs::path& path) {
  return ::access(path.c_str(), F_OK) != 0 && errno == ENOENT;
}

void measure_space(const DataDirectory& directory) {
  std::error_code error;
  const fs::space_info space = fs::space(directory.path, error);
  if (error) return;
  directory.health->free_bytes = space.available;
  directory.health->total_bytes = space.capacity;
}

void report_change(const DataDirectory& directory) {
  if (!directory.health->take_news()) return;
  if (const std::string problem = directory.health->problem(); !problem.empty()) {
    log::warning("data directory {} is set aside: {}", directory.path.string(), problem);
  } else {
    log::info("data directory {} is in use again", directory.path.string());
  }
}

bool may_have_lost_data(const NodeFile& last_run, const std::vector<DataDirectory>& directories,
                        const std::string& boot_id) {
  if (last_run.running && last_run.boot_id != boot_id) return true;
  return std::ranges::any_of(last_run.directory_ids, [&](const std::string& id) {
    return !std::ranges::contains(directories, id, &DataDirectory::id);
  });
}

// Based on the clock, so that it changes even when every directory was wiped.
std::uint64_t generation_after(std::uint64_t previous) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<std::uint64_t>(previous + 1, now / std::chrono::milliseconds(1));
}

}  // namespace

Result<DataDirectories> DataDirectories::open(const std::vector<fs::path>& paths,
                                              std::string boot_id) {
  DataDirectories result;
  result.boot_id_ = std::move(boot_id);
  std::vector<NodeFile> last_runs;
  std::uint64_t generation = 0;
  std::size_t broken = 0;
  for (const fs::path& path : paths) {
    DataDirectory& directory = result.directories_.emplace_back(path);
    auto found = open_directory(directory);
    // A dead disk costs only its own outputs. Any other failure is a mistake in the set-up.
    if (!found && found.error().code == Code::kInternal && ++broken < paths.size()) {
      directory.id.clear();
      directory.health->set_failure(found.error().message + "; restart once it is mended");
      report_change(directory);
      continue;
    }
    if (!found) return fail_in(std::format("data directory {}", path.string()), found.error());
    directory.is_open = true;
    directory.device = device_of(path);
    measure_space(directory);
    const std::optional<NodeFile>& last_run = *found;
    if (!last_run) continue;
    if (!last_runs.empty() && last_run->node_id != result.node_id_) {
      return fail(Code::kFailedPrecondition,
                  "data directory {} belongs to node {}, and those before it to node {}; empty it "
                  "or leave it out",
                  path.string(), last_run->node_id, result.node_id_);
    }
    result.node_id_ = last_run->node_id;
    generation = std::max(generation, last_run->generation);
    last_runs.push_back(*last_run);
  }
  const bool lost = std::ranges::any_of(last_runs, [&](const NodeFile& last_run) {
    return may_have_lost_data(last_run, result.directories_, result.boot_id_);
  });
  if (lost) log::warning("a data directory is gone or the machine crashed: outputs may be lost");
  if (last_runs.empty()) result.node_id_ = random_hex(8);
  result.must_be_saved_ = last_runs.empty() || lost;
  result.changing_->generation = result.must_be_saved_ ? generation_after(generation) : generation;
  return result;
}

void DataDirectories::check() {
  for (DataDirectory& directory : directories_) {
    DirectoryHealth& health = *directory.health;
    report_change(directory);
    if (!directory.is_open || health.is_hung()) continue;
    next_step_waits_on(&health);
    measure_space(directory);
    const bool is_wiped =
        is_missing(directory.path / kNodeFile) || is_missing(directory.segments());
    if (!is_wiped && health.is_well()) continue;
    const Status checked = is_wiped ? renew(directory) : probe_directory(directory);
    health.set_failure(checked ? "" : checked.error().message);
    report_change(directory);
  }
}

Status DataDirectories::renew(DataDirectory& wiped) {
  // Writing there would fill the file system under the mount point.
  if (device_of(wiped.path) != wiped.device) return fail(Code::kInternal, "it was unmounted");
  const std::unique_lock lock(changing_->mutex, std::try_to_lock);
  if (!lock) return fail(Code::kInternal, "it was wiped");
  wiped.lock = Descriptor();
  SHUFFLED_TRY(open_directory(wiped));
  changing_->generation = generation_after(generation());
  log::warning("data directory {} was wiped: its outputs are lost", wiped.path.string());
  std::ignore = save(true);
  if (is_missing(wiped.path / kNodeFile)) return fail(Code::kInternal, "it cannot be set up anew");
  return {};
}

// A full or failing disk does not keep the daemon from serving what it has.
Status DataDirectories::save(bool running) const {
  NodeFile file{.format = format::kVersion,
                .node_id = node_id_,
                .generation = generation(),
                .boot_id = boot_id_,
                .running = running};
  for (const DataDirectory& directory : directories_) {
    if (directory.is_open) file.directory_ids.push_back(directory.id);
  }
  Status outcome;
  bool is_saved = false;
  for (const DataDirectory& directory : directories_) {
    if (!directory.is_open || directory.health->is_hung()) continue;
    next_step_waits_on(directory.health.get());
    file.directory_id = directory.id;
    const Status saved =
        replace_file(directory.path / kNodeFile, nlohmann::json(file).dump(2) + "\n");
    is_saved = is_saved || saved;
    if (saved) continue;
    directory.health->set_failure(saved.error().message);
    outcome = fail_in(std::format("data directory {}", directory.path.string()), saved.error());
  }
  return is_saved || !must_be_saved_ ? Status() : outcome;
}

// Synced, since the page cache would take the bytes for a disk that is dead.
Status probe_directory(const DataDirectory& directory) {
  const fs::path path = directory.segments() / "probe";
  const auto file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  SHUFFLED_TRY(file);
  ::unlink(path.c_str());
  SHUFFLED_TRY(write_at(*file, std::vector<std::byte>(kMiB), 0));
  if (::fdatasync(file->get()) != 0) return fail_errno(errno, "cannot sync");
  return {};
}

std::string current_boot_id() {
  const std::string text = read_file("/proc/sys/kernel/random/boot_id").value_or(random_hex(16));
  return text.substr(0, text.find('\n'));
}

Failure newer_format(const fs::path& path, std::uint64_t version) {
  return fail(Code::kFailedPrecondition,
              "{} has format version {}, and this release reads up to {}; run a newer shuffled or "
              "use another directory",
              path.string(), version, format::kVersion);
}

}  // namespace shuffled
