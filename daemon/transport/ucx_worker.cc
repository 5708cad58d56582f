#include "daemon/transport/ucx_worker.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>

#include <atomic>
#include <latch>

#include "common/posix.h"

namespace shuffled {
namespace {

// Few enough that the loop's timers and completions still run in the middle of a large transfer.
constexpr int kProgressCallsPerTurn = 8;

// Keeps UCX's background thread inside a handler of ours, so that it runs no other.
class BackgroundPause {
 public:
  BackgroundPause() {
    is_set_ = trigger_ &&
              ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, trigger_.get(),
                                          UCS_EVENT_SET_EVREAD, park, this, nullptr) == UCS_OK;
    if (is_set_) parked_.wait();
  }
  BackgroundPause(const BackgroundPause&) = delete;
  BackgroundPause& operator=(const BackgroundPause&) = delete;

  ~BackgroundPause() {
    resumed_.count_down();
    if (!is_set_) return;
    ucs_async_remove_handler(trigger_.get(), /*sync=*/1);
    // UCX has waited for the handler, but in code that TSan cannot see.
    SHUFFLED_CHECK(has_left_);
  }

 private:
  static void park(int trigger, ucs_event_set_types_t /*events*/, void* pause) {
    auto& self = *static_cast<BackgroundPause*>(pause);
    eventfd_t count = 0;
    if (::eventfd_read(trigger, &count) != 0) return;
    self.parked_.count_down();
    self.resumed_.wait();
    self.has_left_ = true;
  }

  Descriptor trigger_{::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::latch parked_{1};
  std::latch resumed_{1};
  std::atomic<bool> has_left_ = false;
  bool is_set_ = false;
};

}  // namespace

Failure ucx_failure(Code code, std::string_view action, ucs_status_t status) {
  return fail(code, "{}: {}", action, ucs_status_string(status));
}

ucp_request_param_t UcxWorker::Operation::send_parameters() {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
          .cb = {.send = complete},
          .user_data = this};
}

ucp_request_param_t UcxWorker::Operation::receive_parameters() {
  ucp_request_param_t parameters = send_parameters();
  parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t /*length*/,
                             void* operation) { complete(request, status, operation); };
  return parameters;
}

void UcxWorker::Operation::complete(void* /*request*/, ucs_status_t status, void* operation) {
  auto& self = *static_cast<Operation*>(operation);
  self.status_ = status;
  self.finished_.notify_all();
}

Task<ucs_status_t> UcxWorker::Operation::finish(ucs_status_ptr_t request) {
  worker_.wake();
  if (!UCS_PTR_IS_PTR(request)) co_return UCS_PTR_RAW_STATUS(request);
  ++worker_.in_flight_;
  while (status_ == UCS_INPROGRESS) co_await finished_.wait();
  ucp_request_free(request);
  if (--worker_.in_flight_ == 0) worker_.drained_.notify_all();
  co_return status_;
}

Result<std::shared_ptr<UcxWorker>> UcxWorker::create(ucp_context_h context, Loop& loop,
                                                     bool busy_poll) {
  SHUFFLED_CHECK(loop.is_current());
  const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SINGLE};
  ucp_worker_h handle = nullptr;
  ucs_status_t status = ucp_worker_create(context, &parameters, &handle);
  if (status != UCS_OK) return ucx_failure(Code::kInternal, "cannot create a UCX worker", status);
  int events = -1;
  status = ucp_worker_get_efd(handle, &events);
  // UCX owns that descriptor, and Asio closes the one that it is given.
  const int duplicate = status == UCS_OK ? ::fcntl(events, F_DUPFD_CLOEXEC, 0) : -1;
  if (duplicate < 0) {
    ucp_worker_destroy(handle);
    return fail(Code::kInternal, "cannot get the UCX worker's event descriptor");
  }
  auto worker = std::make_shared<UcxWorker>(handle, loop, busy_poll);
  worker->events_.assign(duplicate);
  worker->wake();
  return worker;
}

UcxWorker::UcxWorker(ucp_worker_h handle, Loop& loop, bool busy_poll)
    : handle_(handle),
      loop_(loop),
      busy_poll_(busy_poll),
      events_(loop.context()),
      drained_(loop) {}

void UcxWorker::wake() {
  SHUFFLED_CHECK(loop_.is_current());
  if (std::exchange(progress_is_posted_, true)) return;
  loop_.post([self = shared_from_this()] {
    self->progress_is_posted_ = false;
    self->progress();
  });
}

void UcxWorker::progress() {
  if (handle_ == nullptr) return;
  int calls = 0;
  while (calls < kProgressCallsPerTurn && ucp_worker_progress(handle_) > 0) ++calls;
  if (calls == kProgressCallsPerTurn || busy_poll_ || ucp_worker_arm(handle_) != UCS_OK) {
    wake();
    return;
  }
  // Asio is edge-triggered, but starting a wait makes it report readiness that is already there.
  if (std::exchange(is_waiting_, true)) return;
  events_.async_wait(asio::posix::stream_descriptor::wait_read,
                     [self = shared_from_this()](boost::system::error_code) {
                       self->is_waiting_ = false;
                       self->progress();
                     });
}

void UcxWorker::close_endpoint(ucp_ep_h endpoint) {
  ++in_flight_;
  loop_.spawn(finish_close(endpoint));
}

// A graceful close would wait for a dead peer, and cannot be escalated.
Task<> UcxWorker::finish_close(ucp_ep_h endpoint) {
  Operation closing(*this);
  ucp_request_param_t parameters = closing.send_parameters();
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
  co_await closing.finish(ucp_ep_close_nbx(endpoint, &parameters));
  if (--in_flight_ == 0) drained_.notify_all();
}

Task<> UcxWorker::stop(ucp_listener_h listener) {
  while (in_flight_ > 0) co_await drained_.wait();
  events_.close();
  // A socket that the listener has accepted points to it until the worker is destroyed. If a peer's
  // request arrived on one in between, UCX's background thread would use the freed listener.
  std::optional<BackgroundPause> pause;
  if (listener != nullptr) {
    pause.emplace();
    ucp_listener_destroy(listener);
  }
  ucp_worker_destroy(std::exchange(handle_, nullptr));
}

}  // namespace shuffled
