// One data directory: taking it safely, and the space on its file system.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "common/error.h"
#include "common/posix.h"
#include "daemon/store/directory_health.h"

namespace shuffled {

struct DataDirectory {
  std::filesystem::path path;
  // What its file system keeps for other programs. Unset for an amount that suits its size.
  std::optional<std::uint64_t> reserve;
  // If not, it stays out until a restart.
  bool is_open = false;
  // Shared with any thread that hangs on it.
  std::shared_ptr<DirectoryHealth> health = std::make_shared<DirectoryHealth>();

  std::filesystem::path segments() const { return path / "segments"; }
};

// What the daemon holds open of a data directory.
struct DirectoryHold {
  Descriptor lock;
  Descriptor segments;
  // Tells `segments` from a copy of it, for as long as the machine stays up.
  dev_t device = 0;
  ino_t inode = 0;
  bool is_new = false;
};

// Creates what is missing. It refuses a directory in which another user could swap files, and keeps
// the lock of `hold` if that still stands.
Status take_directory(const DataDirectory& directory, DirectoryHold& hold);

// Brings the figures in its health up to date.
void measure_space(const DataDirectory& directory);

// Writes a file there, and removes it.
Status probe_directory(const DataDirectory& directory);

}  // namespace shuffled
