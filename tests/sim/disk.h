// A file system that can fill, fail, hang and lose what was not synced. Its files are real ones in
// memory, so locks, mappings and SIGBUS are the kernel's own.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/posix.h"
#include "tests/sim/scheduler.h"

namespace shuffled::sim {

class Disk {
 public:
  struct File {
    // The disk's own, which outlasts the file's name.
    Descriptor contents;
    std::string synced;
    // What it takes of the disk.
    std::size_t size = 0;
  };

  // `root` is relative to the working directory, and holds all of its paths.
  Disk(std::string root, std::size_t capacity);
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;

  // Null if the path is on none.
  static Disk* of(std::string_view path);
  const std::string& root() const { return root_; }

  // A call begins with this, which takes time. False if the call must fail.
  [[nodiscard]] bool access();
  std::shared_ptr<File> opened(const std::string& path);
  void unlinked(const std::string& path) { names_.erase(path); }
  void renamed(const std::string& from, const std::string& to);
  void sync(File& file);
  void sync_names_in(const std::string& directory);

  std::size_t capacity() const { return capacity_; }
  std::size_t free_bytes() const;
  std::vector<std::string> paths_ending_in(std::string_view suffix) const;

  void set_hung(bool is_hung);
  // As the kernel does by itself, sooner or later.
  void write_back();
  // Each name and each sector is left as it was synced, or as it is now, or torn between the two.
  void lose_power();
  void wipe();

  static constexpr Time kUsuallySlowest = 200us;
  Time slowest = kUsuallySlowest;
  // 0 for never.
  std::uint64_t fails_one_in = 0;
  bool is_filled_by_others = false;
  // Runs at the start of each call, so that a fault can strike between any two.
  std::function<void()> on_access;

 private:
  using Names = std::map<std::string, std::shared_ptr<File>>;

  const std::string root_;
  const std::size_t capacity_;
  Names names_;
  Names synced_names_;
  bool is_hung_ = false;
  Waiters mended_;
};

}  // namespace shuffled::sim
