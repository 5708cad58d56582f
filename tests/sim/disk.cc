#include "tests/sim/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "tests/sim/system_calls.h"

namespace shuffled::sim {
namespace {

constexpr std::size_t kSector = 512;

std::vector<Disk*> all_disks;

std::string contents_of(const Disk::File& file) {
  std::string bytes(::lseek(file.contents.get(), 0, SEEK_END), '\0');
  SHUFFLED_CHECK(::pread(file.contents.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return bytes;
}

std::string what_survives(const Disk::File& file) {
  std::string before = file.synced;
  std::string after = contents_of(file);
  if (before == after || dice().one_in(4)) return after;
  const auto [least, most] = std::minmax({before.size(), after.size()});
  after.resize(dice().one_in(3) ? dice().between(least, most) : after.size());
  before.resize(after.size());
  const std::uint64_t loses_one_in = dice().spread(1, 256);
  for (std::size_t at = 0; at < after.size(); at += kSector) {
    if (!dice().one_in(loses_one_in)) continue;
    const std::size_t end = std::min(at + kSector, after.size());
    const std::size_t from = dice().one_in(2) ? at : dice().between(at, end);
    before.copy(after.data() + from, end - from, from);
  }
  return after;
}

}  // namespace

Disk::Disk(std::string root, std::size_t capacity) : root_(std::move(root)), capacity_(capacity) {
  std::filesystem::create_directories(root_);
  all_disks.push_back(this);
}

Disk* Disk::of(std::string_view path) {
  const auto found =
      std::ranges::find_if(all_disks, [&](Disk* disk) { return path.starts_with(disk->root_); });
  return found == all_disks.end() ? nullptr : *found;
}

bool Disk::access() {
  // Most calls find the page cache, and do not wait.
  const bool waits = on_access || slowest > kUsuallySlowest || dice().one_in(4);
  // A copy, since it may replace itself.
  if (const auto strike = on_access) strike();
  if (waits) scheduler->sleep(dice().spread(1us, slowest));
  while (is_hung_) mended_.wait();
  return fails_one_in == 0 || !dice().one_in(fails_one_in);
}

std::shared_ptr<Disk::File> Disk::opened(const std::string& path) {
  if (std::filesystem::is_directory(path)) return nullptr;
  std::shared_ptr<File>& file = names_[path];
  if (!file) file = std::make_shared<File>(Descriptor(__real_open(path.c_str(), O_RDWR)));
  return file;
}

void Disk::renamed(const std::string& from, const std::string& to) {
  names_[to] = names_.at(from);
  names_.erase(from);
}

void Disk::sync(File& file) { file.synced = contents_of(file); }

void Disk::sync_names_in(const std::string& directory) {
  const auto is_there = [&](const auto& entry) {
    return std::filesystem::path(entry.first).parent_path() == directory;
  };
  std::erase_if(synced_names_, is_there);
  for (const auto& entry : names_ | std::views::filter(is_there)) synced_names_.insert(entry);
}

std::size_t Disk::free_bytes() const {
  if (is_filled_by_others) return 0;
  std::size_t used = 0;
  for (const auto& [path, file] : names_) used += file->size;
  return capacity_ - std::min(used, capacity_);
}

std::vector<std::string> Disk::paths_ending_in(std::string_view suffix) const {
  std::vector<std::string> paths;
  for (const auto& [path, file] : names_) {
    if (path.ends_with(suffix)) paths.push_back(path);
  }
  return paths;
}

void Disk::set_hung(bool is_hung) {
  is_hung_ = is_hung;
  mended_.wake_all();
}

void Disk::write_back() {
  for (const auto& [path, file] : names_) sync(*file);
  synced_names_ = names_;
}

void Disk::lose_power() {
  const Unsimulated unsimulated;
  Names either = synced_names_;
  either.insert(names_.begin(), names_.end());
  std::map<std::string, std::string> left;
  for (const auto& [path, unused] : either) {
    const Names& names = dice().one_in(3) ? synced_names_ : names_;
    if (names.contains(path)) left[path] = what_survives(*names.at(path));
  }
  for (const auto& [path, file] : std::exchange(names_, {})) ::unlink(path.c_str());
  for (const auto& [path, bytes] : left) {
    SHUFFLED_CHECK(write_all(open_file(path, O_WRONLY | O_CREAT)->get(), bytes_of(bytes)));
    opened(path)->size = bytes.size();
  }
  write_back();
}

void Disk::wipe() {
  const Unsimulated unsimulated;
  std::filesystem::remove_all(root_);
  std::filesystem::create_directories(root_);
  names_.clear();
  synced_names_.clear();
}

}  // namespace shuffled::sim
