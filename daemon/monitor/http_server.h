// A small read-only HTTP server, on a loop of its own so that it answers when others are stuck.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/error.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/address.h"

namespace shuffled::monitor {

struct Response {
  unsigned status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
  std::string content_security_policy = "default-src 'none'";
};

class HttpServer {
 public:
  // It runs on the loop that it is given. The path has no query.
  using Handler = std::function<Task<Response>(Loop& loop, std::string path)>;

  // The address is numeric. Connections queue until serve().
  static Result<std::unique_ptr<HttpServer>> listen(const HostPort& address);

  // Closes every connection, and blocks until their handlers have returned.
  virtual ~HttpServer() = default;

  virtual std::uint16_t port() const = 0;
  virtual void serve(Handler handler) = 0;
};

}  // namespace shuffled::monitor
