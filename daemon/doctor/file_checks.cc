#include <sys/stat.h>
#include <unistd.h>

#include "common/unix_socket.h"
#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDirectory = "directory";
constexpr std::string_view kSocket = "socket";

std::string make_writable() {
  return std::format(
      "make it and all in it writable for uid {}; under systemd, also name it in ReadWritePaths=",
      ::geteuid());
}

// Of all zeros if there is no such file.
struct stat status_of(const fs::path& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  return status;
}

}  // namespace

Findings check_directory(const DataDirectory& directory) {
  const std::string path = directory.path.string();
  const DirectoryHealth& health = *directory.health;
  if (!directory.is_open || health.is_hung()) {
    return {fault(kDirectory, std::format("{} is set aside: {}", path, health.problem()),
                  "check its disk in `dmesg`, and mend or replace it")};
  }
  // The directory is not blamed if this is slow: a sync can be, on a disk that is only busy.
  Status written = probe_directory(directory);
  if (written && ::access(path.c_str(), W_OK) != 0) written = fail_errno(errno, "cannot add files");
  const std::uint64_t free = health.free_bytes;
  const std::uint64_t total = health.total_bytes;
  constexpr std::string_view kMakeRoom =
      "free some space, or remove apps with `shuffle-ctl rm`; 'quotas.app_disk' bounds each";
  if (!written) {
    const bool is_full = written.error().code == Code::kResourceExhausted;
    return {fault(kDirectory, std::format("{} is not writable: {}", path, written.error().message),
                  is_full ? kMakeRoom : std::string_view(make_writable()))};
  }
  const std::string room = std::format("{} is writable, with {} of {} free", path,
                                       format_size(free), format_size(total));
  if (health.room_bytes == 0) {
    return {
        fault(kDirectory, std::format("{} is set aside: {}", path, health.problem()), kMakeRoom)};
  }
  return {free < total / 20 ? warning(kDirectory, room, kMakeRoom) : ok(kDirectory, room)};
}

Findings check_socket(const fs::path& socket) {
  const fs::path parent = socket.parent_path();
  if (!S_ISSOCK(status_of(window_socket_of(socket)).st_mode)) {
    return {fault(
        kSocket, window_socket_of(socket).string() + " is gone, so clients get no shared memory",
        "keep file cleaners out of that directory; the log says if it cannot be made anew")};
  }
  if (::access(parent.c_str(), W_OK) != 0) {
    return {fault(kSocket, parent.string() + " is not writable, and the lease table is kept there",
                  make_writable())};
  }
  if ((status_of(parent).st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    return {
        fault(kSocket,
              std::format("any user can write to {}, and so replace the socket", parent.string()),
              "run `chmod o-w` on it")};
  }
  for (fs::path gate = socket; gate.has_relative_path(); gate = gate.parent_path()) {
    const struct stat status = status_of(gate);
    const mode_t needed = gate == socket ? S_IWOTH : S_IXOTH;
    if ((status.st_mode & needed) != 0) continue;
    const bool admits_group = (status.st_mode & (needed << 3U)) != 0;
    return {ok(kSocket,
               std::format("only uid {}{} can connect, since {} has mode {:04o}", status.st_uid,
                           admits_group ? std::format(" and gid {}", status.st_gid) : "",
                           gate.string(), status.st_mode & ALLPERMS))};
  }
  return {ok(kSocket, "every user can connect to " + socket.string())};
}

}  // namespace shuffled::doctor
