// One UCX worker, driven by one loop. It sleeps on the worker's descriptor when idle.
#pragma once

#include <ucp/api/ucp.h>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <memory>
#include <optional>
#include <string_view>

#include "common/error.h"
#include "daemon/loop/loop.h"

namespace shuffled {

Failure ucx_failure(Code code, std::string_view action, ucs_status_t status);

// Everything here must run on the worker's loop.
class UcxWorker : public std::enable_shared_from_this<UcxWorker> {
 public:
  // One UCX operation. It must live until finish() has returned.
  class Operation {
   public:
    explicit Operation(UcxWorker& worker) : worker_(worker), finished_(worker.loop_) {}

    // Has the callback and the user data set. The send and close calls use the same callback type.
    ucp_request_param_t send_parameters();
    ucp_request_param_t receive_parameters();

    // Waits for what a *_nbx call returned. Only then are the operation's buffers free.
    Task<ucs_status_t> finish(ucs_status_ptr_t request);

   private:
    static void complete(void* request, ucs_status_t status, void* operation);

    UcxWorker& worker_;
    Signal finished_;
    ucs_status_t status_ = UCS_INPROGRESS;
  };

  static Result<std::shared_ptr<UcxWorker>> create(ucp_context_h context, Loop& loop,
                                                   bool busy_poll);
  UcxWorker(ucp_worker_h handle, Loop& loop, bool busy_poll);

  ucp_worker_h handle() const { return handle_; }
  Loop& loop() const { return loop_; }

  // Schedules progress. Call it after anything that hands UCX work.
  void wake();

  // Closes the endpoint by force, which also completes its operations.
  void close_endpoint(ucp_ep_h endpoint);

  // Waits for the operations in flight, and destroys the UCX worker with its listener, if any.
  Task<> stop(ucp_listener_h listener);

 private:
  void progress();
  Task<> finish_close(ucp_ep_h endpoint);

  ucp_worker_h handle_;
  Loop& loop_;
  bool busy_poll_;
  asio::posix::stream_descriptor events_;
  bool progress_is_posted_ = false;
  bool is_waiting_ = false;
  std::size_t in_flight_ = 0;
  Signal drained_;
};

}  // namespace shuffled
