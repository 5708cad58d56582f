#include "daemon/store/disk_room.h"

#include <algorithm>

#include "common/text.h"

namespace shuffled {
namespace {

constexpr std::uint64_t kShareLeftByUser = 16;

}  // namespace

std::uint64_t room_in(const DataDirectory& directory, std::uint64_t held) {
  const std::uint64_t room = directory.health->room_bytes;
  return room - std::min(room, held / kShareLeftByUser);
}

Status RoomClaim::check(std::uint64_t held) const {
  measure_space(directory_);
  if (room_in(directory_, held) >= claimed_) return {};
  const DirectoryHealth& health = *directory_.health;
  return Failure(Error{
      Code::kResourceExhausted, Scope::kRequest,
      std::format("no space is left for this output in {}: it needs {} more, and {} is free, less "
                  "what is kept for other programs (the 'disk_reserve' setting){}",
                  directory_.path.string(), format_size(size_), format_size(health.free_bytes),
                  health.room_bytes >= claimed_ ? " and for users that hold less" : "")});
}

}  // namespace shuffled
