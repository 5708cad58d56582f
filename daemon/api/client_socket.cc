#include "daemon/api/client_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/unix_socket.h"
#include "daemon/base/log.h"

namespace shuffled {

namespace fs = std::filesystem;

bool is_in_group(UnixSocket& client, gid_t group) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  const int socket = client.native_handle();
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return false;
  // The first call says how much room the list needs.
  size = 0;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  return credentials.gid == group || std::ranges::contains(groups, group);
}

Result<std::unique_ptr<ClientListener>> ClientListener::open(Loop& loop, const fs::path& path,
                                                             mode_t mode, Accept accept) {
  const auto address = unix_address(path);
  SHUFFLED_TRY(address);
  std::error_code ignored;
  const fs::file_status existing = fs::symlink_status(path, ignored);
  if (fs::exists(existing) &&
      (!fs::is_socket(existing) || connect_unix(path, std::chrono::seconds(1)))) {
    return fail(Code::kFailedPrecondition,
                "{} exists, and is not a socket that a daemon left behind", path.string());
  }
  fs::remove(path, ignored);
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Nobody can connect before listen(), so the mode is never too wide.
  if (!socket ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::chmod(path.c_str(), mode) != 0 || ::listen(socket.get(), 4096) != 0) {
    const int number = errno;
    return fail_errno(number, std::format("cannot listen on {}", path.string()));
  }
  return std::make_unique<ClientListener>(loop, path, std::move(socket), std::move(accept));
}

ClientListener::ClientListener(Loop& loop, fs::path path, Descriptor socket, Accept accept)
    : loop_(loop),
      path_(std::move(path)),
      file_(open_file(path_, O_PATH | O_NOFOLLOW).value_or(Descriptor())),
      acceptor_(loop.context(), {}, socket.release()),
      accept_(std::move(accept)),
      changed_(loop) {
  loop_.spawn(accept_all());
}

ClientListener::~ClientListener() {
  if (is_reachable()) ::unlink(path_.c_str());
  loop_.run_and_wait(stop());
}

Task<> ClientListener::stop() {
  acceptor_.close();
  while (is_accepting_) co_await changed_.wait();
}

Task<> ClientListener::accept_all() {
  Signal pause(loop_);
  // Shared with the listener that may replace this one, since a window is tied to a number.
  static std::atomic<std::uint64_t> connections = 0;
  while (acceptor_.is_open()) {
    UnixSocket socket(loop_.context());
    const auto error = co_await Outcome(acceptor_.async_accept(socket));
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (!error &&
        ::getsockopt(socket.native_handle(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0) {
      accept_(std::move(socket),
              Caller{credentials.uid, credentials.pid, ++connections, credentials.uid == 0,
                     Excess::kNone,
                     static_cast<std::uint64_t>(uptime() / std::chrono::milliseconds(1))});
    } else if (acceptor_.is_open()) {
      // Out of descriptors, most likely, and trying again at once would spin.
      log::warning("cannot accept a client on {}: {}", path_.string(), error.message());
      co_await pause.wait_until(Clock::now() + std::chrono::milliseconds(500));
    }
  }
  is_accepting_ = false;
  changed_.notify_all();
}

}  // namespace shuffled
