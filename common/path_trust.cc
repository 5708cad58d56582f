#include "common/path_trust.h"

#include <sys/stat.h>
#include <unistd.h>

namespace shuffled {
namespace {

namespace fs = std::filesystem;

using Check = Status (*)(const fs::path& step, const struct stat& status);

// Visits every entry that the kernel would, up to the first that is missing, whose status is zeros.
Status walk(const fs::path& from, const fs::path& path, Check check, int& links_left) {
  fs::path step = from;
  for (const fs::path& name : path) {
    step /= name;
    if (!name.has_filename() || name == "." || name == "..") continue;
    struct stat status{};
    if (::lstat(step.c_str(), &status) != 0) return check(step, {});
    SHUFFLED_TRY(check(step, status));
    if (!S_ISLNK(status.st_mode)) continue;
    if (--links_left < 0) return fail_errno(ELOOP, step.string());
    std::error_code ignored;
    SHUFFLED_TRY(walk(step.parent_path(), fs::read_symlink(step, ignored), check, links_left));
  }
  return {};
}

Status walk(const fs::path& path, Check check) {
  int links_left = 40;
  std::error_code ignored;
  return walk({}, fs::absolute(path, ignored), check, links_left);
}

}  // namespace

bool is_us_or_root(uid_t uid) { return uid == 0 || uid == ::geteuid(); }

Status check_links(const fs::path& path) {
  return walk(path, [](const fs::path& step, const struct stat& status) -> Status {
    if (!S_ISLNK(status.st_mode) || is_us_or_root(status.st_uid)) return {};
    return fail(Code::kPermissionDenied, "{} is a link of another user, uid {}", step.string(),
                status.st_uid);
  });
}

Status check_not_plantable(const fs::path& path) {
  return walk(path, [](const fs::path& step, const struct stat& status) -> Status {
    // Whoever planted it may have taken it away since.
    if (status.st_mode == 0) return fail(Code::kPermissionDenied, "{} is gone", step.string());
    struct stat parent{};
    if (::stat(step.parent_path().c_str(), &parent) == 0 &&
        ((parent.st_mode & S_IWOTH) == 0 ||
         ((parent.st_mode & S_ISVTX) != 0 && is_us_or_root(status.st_uid)))) {
      return {};
    }
    return fail(Code::kPermissionDenied, "any user could have made {}", step.string());
  });
}

}  // namespace shuffled
