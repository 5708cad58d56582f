// The data directories, and the node's identity, which is kept in each of them.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/posix.h"
#include "daemon/store/directory_health.h"

namespace shuffled {

struct DataDirectory {
  std::filesystem::path path;
  std::string id;
  Descriptor lock;
  // What is mounted there.
  dev_t device = 0;
  // If not, it stays out until a restart.
  bool is_open = false;
  std::unique_ptr<DirectoryHealth> health = std::make_unique<DirectoryHealth>();

  std::filesystem::path segments() const { return path / "segments"; }
};

class DataDirectories {
 public:
  // Creates what is missing, locks each directory, and works out the identity. `boot_id` tells a
  // crash of the daemon, which loses nothing, from a crash of the machine.
  static Result<DataDirectories> open(const std::vector<std::filesystem::path>& paths,
                                      std::string boot_id);

  // Saves the identity in every directory.
  Status mark_running() const { return save(true); }
  Status mark_stopped() const { return save(false); }

  // Takes back a directory that works again, and sets one up anew that was wiped. It may block.
  void check();

  const std::vector<DataDirectory>& all() const { return directories_; }
  const std::string& node_id() const { return node_id_; }
  std::uint64_t generation() const { return changing_->generation; }

 private:
  struct Changing {
    std::atomic<std::uint64_t> generation = 0;
    // Guards the directories' ids and locks.
    std::mutex mutex;
  };

  Status save(bool running) const;
  Status renew(DataDirectory& wiped);

  std::vector<DataDirectory> directories_;
  std::string node_id_;
  std::unique_ptr<Changing> changing_ = std::make_unique<Changing>();
  // False if the disks have this identity already.
  bool must_be_saved_ = true;
  std::string boot_id_;
};

// Writes a file there, and removes it.
Status probe_directory(const DataDirectory& directory);

std::string current_boot_id();

// The error for a file that a later release wrote.
Failure newer_format(const std::filesystem::path& path, std::uint64_t version);

}  // namespace shuffled
