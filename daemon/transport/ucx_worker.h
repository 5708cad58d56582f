// One UCX worker, driven by one loop.
#pragma once

#include <ucp/api/ucp.h>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <list>
#include <memory>

#include <boost/asio/steady_timer.hpp>
#include "common/error.h"
#include "daemon/loop/loop.h"
#include "daemon/loop/sockets.h"

namespace shuffled {

Failure ucx_failure(std::string_view action, ucs_status_t status);

// Everything here must run on the worker's loop.
class UcxWorker : public std::enable_shared_from_this<UcxWorker> {
 public:
  // What it does when idle. It naps only on a device that cannot wake it.
  enum class Idling : std::uint8_t { kSleeps, kNaps, kSpins };
  // Runs once the operation's buffers are free, and never from inside UCX.
  using Finished = std::move_only_function<void(ucs_status_t)>;
  using Start = std::function<ucs_status_ptr_t(ucp_request_param_t&)>;

  static Result<std::shared_ptr<UcxWorker>> create(ucp_context_h context, Loop& loop,
                                                   Idling idling);
  UcxWorker(ucp_worker_h handle, Loop& loop, Idling idling)
      : handle_(handle),
        loop_(loop),
        idling_(idling),
        events_(loop.context()),
        nap_(loop.context()) {}

  ucp_worker_h handle() const { return handle_; }
  bool is_idle() const { return operations_.empty(); }

  // `start` makes a *_nbx call. A receive must first set the callback to on_received.
  void run(const Start& start, Finished finished);
  static void on_received(void* request, ucs_status_t status, std::size_t size, void* operation);
  // Schedules progress. Call it after anything else that hands UCX work.
  void wake();
  // Destroys the UCX worker, and cancels what is in flight.
  void destroy();

 private:
  struct Operation {
    UcxWorker& worker;
    Finished finished;
    std::list<Operation>::iterator place;
  };

  static void on_finished(void* request, ucs_status_t status, void* operation);
  void progress();

  ucp_worker_h handle_;
  Loop& loop_;
  Idling idling_;
  asio::posix::stream_descriptor events_;
  asio::steady_timer nap_;
  Deadline last_work_;
  bool progress_is_posted_ = false;
  bool is_waiting_ = false;
  std::list<Operation> operations_;
};

}  // namespace shuffled
