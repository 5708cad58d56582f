// Serves the public API on the Unix socket.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>

#include "daemon/api/node.h"

namespace shuffled {

class ApiServer {
 public:
  // Claim the socket's path first.
  static Result<std::unique_ptr<ApiServer>> start(Node& node, const std::filesystem::path& socket,
                                                  mode_t mode, std::optional<gid_t> administrators);

  // Removes the sockets, cancels every call, and blocks until their handlers have returned.
  virtual ~ApiServer() = default;

  // The one that every client's requests pass through.
  virtual Loop& loop() = 0;

  // Listens anew on a socket that was deleted. It may block, and is for one thread at a time.
  virtual Status mend_sockets() = 0;
  // Brings gRPC's health service up to date.
  virtual void report_readiness() = 0;
};

}  // namespace shuffled
