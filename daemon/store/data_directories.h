// The data directories, and the node's identity, which is kept in each of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/posix.h"

namespace shuffled {

struct DataDirectory {
  std::filesystem::path path;
  std::string id;
  Descriptor lock;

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

  const std::vector<DataDirectory>& all() const { return directories_; }
  const std::string& node_id() const { return node_id_; }
  std::uint64_t generation() const { return generation_; }

 private:
  Status save(bool running) const;

  std::vector<DataDirectory> directories_;
  std::string node_id_;
  std::uint64_t generation_ = 0;
  std::string boot_id_;
};

std::string current_boot_id();

// The error for a file that a later release wrote.
Failure newer_format(const std::filesystem::path& path, std::uint64_t version);

}  // namespace shuffled
