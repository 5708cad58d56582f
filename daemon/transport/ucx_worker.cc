#include "daemon/transport/ucx_worker.h"

#include <fcntl.h>

namespace shuffled {
namespace {

// Few enough that the loop's timers and completions still run in the middle of a large transfer.
constexpr int kProgressCallsPerTurn = 8;
constexpr std::chrono::milliseconds kNap{2};

}  // namespace

Failure ucx_failure(std::string_view action, ucs_status_t status) {
  return fail(Code::kUnavailable, "{}: {}", action, ucs_status_string(status));
}

Result<std::shared_ptr<UcxWorker>> UcxWorker::create(ucp_context_h context, Loop& loop,
                                                     Idling idling) {
  SHUFFLED_CHECK(loop.is_current());
  const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SINGLE};
  ucp_worker_h handle = nullptr;
  const ucs_status_t status = ucp_worker_create(context, &parameters, &handle);
  if (status != UCS_OK) return ucx_failure("cannot create a UCX worker", status);
  auto worker = std::make_shared<UcxWorker>(handle, loop, idling);
  if (int events = -1; idling == Idling::kSleeps) {
    // UCX owns that descriptor, and Asio closes the one that it is given.
    if (ucp_worker_get_efd(handle, &events) == UCS_OK) events = ::fcntl(events, F_DUPFD_CLOEXEC, 0);
    if (events < 0) {
      worker->destroy();
      return fail(Code::kUnavailable, "cannot get the UCX worker's event descriptor");
    }
    worker->events_.assign(events);
  }
  worker->wake();
  return worker;
}

void UcxWorker::run(const Start& start, Finished finished) {
  Operation& operation = operations_.emplace_front(*this, std::move(finished));
  operation.place = operations_.begin();
  ucp_request_param_t parameters{
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
      .cb = {.send = on_finished},
      .user_data = &operation};
  ucs_status_ptr_t request = start(parameters);
  if (!UCS_PTR_IS_PTR(request)) on_finished(nullptr, UCS_PTR_RAW_STATUS(request), &operation);
  wake();
}

void UcxWorker::on_received(void* request, ucs_status_t status, std::size_t /*size*/,
                            void* operation) {
  on_finished(request, status, operation);
}

void UcxWorker::on_finished(void* request, ucs_status_t status, void* operation) {
  auto& [worker, finished, place] = *static_cast<Operation*>(operation);
  if (request != nullptr) ucp_request_free(request);
  worker.loop_.post([call = std::move(finished), status]() mutable { call(status); });
  worker.operations_.erase(place);
}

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
  if (calls > 0) last_work_ = Clock::now();
  const bool may_wait = idling_ == Idling::kNaps
                            ? Clock::now() - last_work_ > kNap
                            : idling_ == Idling::kSleeps && calls < kProgressCallsPerTurn &&
                                  ucp_worker_arm(handle_) == UCS_OK;
  if (!may_wait) return wake();
  if (std::exchange(is_waiting_, true)) return;
  auto resume = [self = shared_from_this()](boost::system::error_code) {
    self->is_waiting_ = false;
    self->progress();
  };
  if (idling_ == Idling::kNaps) {
    nap_.expires_after(kNap);
    nap_.async_wait(std::move(resume));
  } else {
    // Asio is edge-triggered, but starting a wait makes it report readiness that is already there.
    events_.async_wait(asio::posix::stream_descriptor::wait_read, std::move(resume));
  }
}

void UcxWorker::destroy() {
  events_.close();
  ucp_worker_destroy(std::exchange(handle_, nullptr));
  while (!operations_.empty()) on_finished(nullptr, UCS_ERR_CANCELED, &operations_.front());
}

}  // namespace shuffled
