#include "daemon/run_directory.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "common/unix_socket.h"
#include "daemon/base/log.h"
#include "daemon/base/watched.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

Result<Descriptor> lock_socket_path(const fs::path& socket) {
  SHUFFLED_TRY(make_directory(socket.parent_path(), 0755));
  if (socket == default_daemon_socket() && ::geteuid() != 0 &&
      !is_own_directory(socket.parent_path())) {
    return fail(Code::kPermissionDenied, "{} belongs to another user; choose a path with --socket",
                socket.parent_path().string());
  }
  auto lock = lock_file(socket.string() + ".lock");
  if (!lock) return fail_in(std::format("socket {}", socket.string()), lock.error());
  return lock;
}

std::string node_id_in(const Descriptor& lock) {
  std::string id(16, ' ');
  std::ignore = read_full(lock.get(), std::as_writable_bytes(std::span(id)));
  return std::ranges::all_of(id, [](unsigned char c) { return std::isxdigit(c) != 0; }) ? id : "";
}

}  // namespace

Status RunDirectory::claim(std::chrono::milliseconds patience) {
  struct Claim {
    Result<Descriptor> lock;
    std::string node_id;
  };
  const auto claim = std::make_shared<Claim>();
  const auto take = [claim, socket = socket_] {
    claim->lock = lock_socket_path(socket);
    if (claim->lock) claim->node_id = node_id_in(*claim->lock);
  };
  if (!run_watched({{health_, take}}, patience).front()) {
    return fail(Code::kUnavailable, "the socket's directory {}: {}", socket_.parent_path().string(),
                DirectoryHealth::kHangs);
  }
  SHUFFLED_TRY(claim->lock);
  lock_ = std::move(*claim->lock);
  last_node_id_ = claim->node_id;
  return {};
}

// It only shortens a wait after a wipe, so a failure is ignored.
void RunDirectory::set_node_id(std::string node_id) {
  node_id_ = std::move(node_id);
  std::ignore = write_at(lock_, bytes_of(node_id_), 0);
}

void RunDirectory::mend(const std::function<Status()>& mend_files) {
  next_step_waits_on(health_.get());
  const Status mended = relock().and_then(mend_files);
  health_->set_failure(mended ? "" : mended.error().message);
  if (!health_->take_news()) return;
  if (mended) {
    log::info("the socket's directory is in order again");
  } else {
    log::warning("the node is not ready: {}", mended.error().message);
  }
}

Status RunDirectory::relock() {
  if (is_still_at(lock_, file(".lock"))) return {};
  auto lock = lock_socket_path(socket_);
  SHUFFLED_TRY(lock);
  lock_ = std::move(*lock);
  set_node_id(node_id_);
  return {};
}

}  // namespace shuffled
