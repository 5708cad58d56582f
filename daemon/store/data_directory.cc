#include "daemon/store/data_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "common/path_trust.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

// A twentieth, of both bytes and inodes, but no more than these.
constexpr std::uint64_t kReservedShare = 20;
constexpr std::uint64_t kMostReservedBytes = 4 * kGiB;
constexpr std::uint64_t kMostReservedInodes = 10'000;

// Whoever owns the directory can swap the files in it, and anyone can make one in /var/tmp.
Status make_private(const fs::path& path) {
  SHUFFLED_TRY(check_links(path));
  SHUFFLED_TRY(make_directory(path, 0700));
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return fail_errno(errno, "cannot look at it");
  if (!is_us_or_root(status.st_uid)) {
    return fail(Code::kPermissionDenied,
                "it belongs to another user, uid {}; run the daemon as that user, or `chown -R` it",
                status.st_uid);
  }
  // Where others may write, as in a pod's emptyDir, the sticky bit keeps them off our files.
  const bool is_open_to_all = (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH;
  if (is_open_to_all && status.st_uid == ::geteuid() &&
      ::chmod(path.c_str(), (status.st_mode & ALLPERMS) | S_ISVTX) != 0) {
    return fail_errno(errno, "any user can write to it, and it cannot be made sticky");
  }
  return {};
}

Status check_entries(const fs::path& directory) {
  for (const char* name : {"lock", "node.json", "removed", "segments"}) {
    struct stat status{};
    if (::lstat((directory / name).c_str(), &status) != 0) continue;
    if (S_ISLNK(status.st_mode)) {
      return fail(Code::kPermissionDenied, "its '{}' is a link, and none is followed", name);
    }
    if (!is_us_or_root(status.st_uid)) {
      return fail(Code::kPermissionDenied, "its '{}' belongs to another user, uid {}", name,
                  status.st_uid);
    }
  }
  return {};
}

}  // namespace

Status take_directory(const DataDirectory& directory, DirectoryHold& hold) {
  SHUFFLED_TRY(make_private(directory.path));
  SHUFFLED_TRY(check_entries(directory.path));
  if (!is_still_at(hold.lock, directory.path / "lock")) {
    auto lock = lock_file(directory.path / "lock");
    SHUFFLED_TRY(lock);
    hold.lock = std::move(*lock);
  }
  hold.is_new = ::access(directory.segments().c_str(), F_OK) != 0;
  SHUFFLED_TRY(make_directory(directory.segments(), 0700));
  // Again, for what another user may have slipped in meanwhile.
  SHUFFLED_TRY(check_entries(directory.path));
  auto segments = open_file(directory.segments(), O_PATH | O_DIRECTORY | O_NOFOLLOW);
  SHUFFLED_TRY(segments);
  struct stat status{};
  if (::fstat(segments->get(), &status) != 0) return fail_errno(errno, "cannot look at it");
  hold.segments = std::move(*segments);
  hold.device = status.st_dev;
  hold.inode = status.st_ino;
  measure_space(directory);
  return {};
}

void measure_space(const DataDirectory& directory) {
  struct statvfs space{};
  // Some file systems have no size.
  if (::statvfs(directory.path.c_str(), &space) != 0 || space.f_blocks == 0) return;
  const std::uint64_t free = space.f_bavail * space.f_frsize;
  const std::uint64_t total = space.f_blocks * space.f_frsize;
  const std::uint64_t reserve =
      directory.reserve.value_or(std::min(total / kReservedShare, kMostReservedBytes));
  const bool lacks_inodes =
      reserve > 0 &&
      space.f_favail < std::min<std::uint64_t>(space.f_files / kReservedShare, kMostReservedInodes);
  directory.health->free_bytes = free;
  directory.health->total_bytes = total;
  directory.health->room_bytes = lacks_inodes ? 0 : free - std::min(free, reserve);
}

// Synced, since the page cache would take the bytes for a disk that is dead.
Status probe_directory(const DataDirectory& directory) {
  const fs::path path = directory.segments() / "probe";
  const auto file = open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW);
  SHUFFLED_TRY(file);
  ::unlink(path.c_str());
  SHUFFLED_TRY(write_at(*file, std::vector<std::byte>(kMiB), 0));
  if (::fdatasync(file->get()) != 0) return fail_errno(errno, "cannot sync");
  return {};
}

}  // namespace shuffled
