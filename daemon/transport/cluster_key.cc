#include "daemon/transport/cluster_key.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/posix.h"
#include "common/random.h"
#include "common/unix_socket.h"
#include "daemon/base/log.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

// Whoever is dialled sees a proof, and can try to guess its key offline.
constexpr std::size_t kShortestKey = 32;

// Only one that is the user's own, since `su` and `sudo` may keep another's HOME.
fs::path home_directory() {
  const passwd* account = ::getpwuid(::geteuid());
  for (const char* home : {std::getenv("HOME"), account != nullptr ? account->pw_dir : nullptr}) {
    if (home != nullptr && *home == '/' && is_own_directory(fs::path(home) / "")) return home;
  }
  return std::format("/var/tmp/shuffled-{}", ::geteuid());
}

// What is checked is the file that is read, whoever may rename others into its place.
Result<std::string> read_private(const fs::path& path) {
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK);
  SHUFFLED_TRY(file);
  struct stat status{};
  if (::fstat(file->get(), &status) != 0) return fail_errno(errno, path.string());
  if ((status.st_mode & (S_IRWXO | S_IWGRP)) != 0) {
    return fail(Code::kInvalidArgument, "{} is open to other users; run chmod g-w,o= on it",
                path.string());
  }
  if (status.st_uid != 0 && status.st_uid != ::geteuid()) {
    return fail(Code::kInvalidArgument,
                "{} belongs to uid {}; chown it to root or the daemon's user", path.string(),
                status.st_uid);
  }
  std::string text(64 * kKiB, '\0');
  const auto size = read_full(file->get(), std::as_writable_bytes(std::span(text)));
  if (!size) return fail_in(path.string(), size.error());
  if (*size < text.size()) return text.substr(0, *size);
  return fail(Code::kInvalidArgument, "{} is too large for a key file", path.string());
}

}  // namespace

fs::path default_key_file() { return home_directory() / ".shuffled/cluster.key"; }

// Linked into place, so that daemons which start together all read one whole key.
Status make_key_file(const fs::path& path) {
  SHUFFLED_TRY(make_directory(path.parent_path(), 0700));
  // Under /var/tmp, another user may have made either first.
  for (const fs::path& above : {path.parent_path(), path.parent_path().parent_path() / ""}) {
    if (is_own_directory(above)) continue;
    return fail(Code::kFailedPrecondition, "{} is not a directory of the daemon's user",
                above.string());
  }
  if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored))) return {};
  const fs::path draft = std::format("{}.{}", path.string(), random_hex(8));
  const auto file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL);
  SHUFFLED_TRY(file);
  Status made = write_all(file->get(), bytes_of(random_hex(kShortestKey) + "\n"));
  if (made && ::fsync(file->get()) == 0 && ::link(draft.c_str(), path.c_str()) == 0) {
    log::info("made the cluster key {}; every node needs a copy of one such file", path.string());
  } else if (made && errno != EEXIST) {
    made = fail_errno(errno, "cannot create " + path.string());
  }
  ::unlink(draft.c_str());
  return made;
}

Result<std::vector<std::string>> read_key_file(const fs::path& path) {
  const auto text = read_private(path);
  SHUFFLED_TRY(text);
  std::vector<std::string> keys;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(*text, '\n')) {
    ++number;
    const auto key = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xef\xbb\xbf"));
    if (key.empty() || key.starts_with('#')) continue;
    if (key.size() < kShortestKey || !std::ranges::all_of(key, absl::ascii_isgraph)) {
      return fail(Code::kInvalidArgument,
                  "line {} of {} is not a key, which is {} or more ASCII characters with no space; "
                  "`openssl rand -hex 32` makes one",
                  number, path.string(), kShortestKey);
    }
    keys.emplace_back(key);
  }
  if (keys.empty()) return fail(Code::kInvalidArgument, "{} holds no key", path.string());
  return keys;
}

}  // namespace shuffled
