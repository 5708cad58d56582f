// Links as UCX endpoints, and messages as Active Messages.
#pragma once

#include <memory>
#include <unordered_map>

#include "daemon/transport/transport.h"
#include "daemon/transport/ucx_worker.h"

namespace shuffled {

class UcxRegistration : public Registration {
 public:
  UcxRegistration(ucp_context_h context, ucp_mem_h handle) : context_(context), handle_(handle) {}
  UcxRegistration(const UcxRegistration&) = delete;
  UcxRegistration& operator=(const UcxRegistration&) = delete;
  ~UcxRegistration() override { ucp_mem_unmap(context_, handle_); }

  ucp_mem_h handle() const { return handle_; }

 private:
  ucp_context_h context_;
  ucp_mem_h handle_;
};

class UcxLink;

// A worker's open links. It routes UCX's callbacks to them, and must outlive the worker.
class UcxLinks {
 public:
  explicit UcxLinks(std::shared_ptr<UcxWorker> worker) : worker_(std::move(worker)) {}

  Status receive_messages();
  // `parameters` say whom to dial, or which request to accept.
  Result<std::shared_ptr<Link>> open(ucp_ep_params_t parameters);

  UcxWorker& worker() const { return *worker_; }

 private:
  friend class UcxLink;

  template <bool kWithBulk>
  static ucs_status_t on_message(void* links, const void* header, std::size_t header_size,
                                 void* data, std::size_t size,
                                 const ucp_am_recv_param_t* parameters) noexcept;
  static void on_error(void* links, ucp_ep_h endpoint, ucs_status_t status) noexcept;

  std::shared_ptr<UcxWorker> worker_;
  std::unordered_map<ucp_ep_h, std::shared_ptr<UcxLink>> links_;
};

}  // namespace shuffled
