// UCX's hold on one RDMA port, and on the memory that is registered with it.
#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>

#include "daemon/transport/buffer.h"
#include "daemon/transport/ucx_settings.h"

namespace shuffled {

// Safe to use from any thread. What it has registered keeps it alive.
class UcxContext : public std::enable_shared_from_this<UcxContext> {
 public:
  // Null for a buffer that UCX must register by itself.
  using Memory = std::shared_ptr<void>;

  static Result<std::shared_ptr<UcxContext>> create(const std::string& port,
                                                    const UcxSettings& settings, bool can_sleep);
  UcxContext(ucp_context_h handle, std::string port) : handle_(handle), port_(std::move(port)) {}
  UcxContext(const UcxContext&) = delete;
  UcxContext& operator=(const UcxContext&) = delete;
  ~UcxContext() { ucp_cleanup(handle_); }

  ucp_context_h handle() const { return handle_; }

  // It blocks while pages are pinned, the first time.
  Result<Memory> registered(const Buffer& buffer);
  static void describe(const Memory& memory, ucp_request_param_t& parameters);

 private:
  ucp_context_h handle_;
  std::string port_;
};

// Of the lane that carries the data, such as "rc_mlx5".
std::string transport_of(ucp_ep_h endpoint);

}  // namespace shuffled
