// How much of a data directory one user may fill. The file system keeps its reserve for other
// programs, and each user leaves other users a sixteenth of what it holds.
#pragma once

#include <cstdint>

#include "daemon/store/data_directory.h"

namespace shuffled {

// As last measured, for a user who holds `held` bytes for each directory.
std::uint64_t room_in(const DataDirectory& directory, std::uint64_t held);

// Counts a write against a directory until its file system does.
class RoomClaim {
 public:
  RoomClaim(const DataDirectory& directory, std::uint64_t size)
      : directory_(directory), size_(size), claimed_(directory.health->claimed_bytes += size) {}
  RoomClaim(const RoomClaim&) = delete;
  RoomClaim& operator=(const RoomClaim&) = delete;
  ~RoomClaim() { directory_.health->claimed_bytes -= size_; }

  // Measures the space, so it may block.
  Status check(std::uint64_t held) const;

 private:
  const DataDirectory& directory_;
  const std::uint64_t size_;
  // With the claims before it.
  const std::uint64_t claimed_;
};

}  // namespace shuffled
