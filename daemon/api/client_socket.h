// The Unix sockets that clients connect to.
#pragma once

#include <sys/types.h>

#include <boost/asio/local/stream_protocol.hpp>
#include <filesystem>
#include <functional>
#include <memory>

#include "common/posix.h"
#include "daemon/api/caller.h"
#include "daemon/loop/loop.h"
#include "daemon/loop/sockets.h"

namespace shuffled {

using UnixSocket = asio::local::stream_protocol::socket;

// Whether the process at the other end was in the group when it connected.
bool is_in_group(UnixSocket& client, gid_t group);

class ClientListener {
 public:
  // Runs on the listener's loop.
  using Accept = std::function<void(UnixSocket, const Caller&)>;

  // Replaces a socket that a killed daemon left behind, so claim the path first.
  static Result<std::unique_ptr<ClientListener>> open(Loop& loop, const std::filesystem::path& path,
                                                      mode_t mode, Accept accept);
  ClientListener(Loop& loop, std::filesystem::path path, Descriptor socket, Accept accept);
  ClientListener(const ClientListener&) = delete;
  ClientListener& operator=(const ClientListener&) = delete;
  // Removes the socket, and blocks until `accept` cannot be called again.
  ~ClientListener();

  // False once its path has been deleted or replaced.
  bool is_reachable() const { return is_still_at(file_, path_); }

 private:
  Task<> accept_all();
  Task<> stop();

  Loop& loop_;
  std::filesystem::path path_;
  Descriptor file_;
  asio::local::stream_protocol::acceptor acceptor_;
  Accept accept_;
  bool is_accepting_ = true;
  Signal changed_;
};

}  // namespace shuffled
