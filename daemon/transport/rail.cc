#include "daemon/transport/rail.h"

#include <map>

#include "common/text.h"
#include "daemon/transport/ucx_context.h"
#include "daemon/transport/ucx_worker.h"

namespace shuffled {
namespace {

constexpr unsigned kBatchId = 0;
constexpr std::chrono::milliseconds kTick{250};

Failure closed() { return fail(Code::kUnavailable, "its port is no longer in use"); }

// Only a source makes an endpoint, and on a worker that receives nothing. UCX would otherwise pair
// it with one that leads the other way, and closing either would break both.
class UcxRail : public Rail, public std::enable_shared_from_this<UcxRail> {
 public:
  UcxRail(Loop& loop, RailPlan plan, RailOptions options, std::shared_ptr<UcxContext> context)
      : loop_(loop), plan_(std::move(plan)), options_(options), context_(std::move(context)) {}

  Status start(Counter& unfinished) {
    loop_.spawn(keep_time(shared_from_this(), std::make_unique<Counted>(unfinished)));
    using enum UcxWorker::Idling;
    for (auto* worker : {&sender_, &receiver_}) {
      auto made = UcxWorker::create(context_->handle(), loop_,
                                    options_.busy_poll ? kSpins
                                    : plan_.can_sleep  ? kSleeps
                                                       : kNaps);
      SHUFFLED_TRY(made);
      *worker = std::move(*made);
    }
    const ucp_am_handler_param_t handler{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                       UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                       UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                         .id = kBatchId,
                                         .cb = on_offer,
                                         .arg = this};
    ucp_worker_attr_t own{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_set_am_recv_handler(receiver_->handle(), &handler);
    if (status == UCS_OK) status = ucp_worker_query(receiver_->handle(), &own);
    if (status != UCS_OK) return ucx_failure("cannot receive Active Messages", status);
    address_.assign(reinterpret_cast<const char*>(own.address), own.address_length);
    ucp_worker_release_address(receiver_->handle(), own.address);
    return {};
  }

  const RailPlan& plan() const override { return plan_; }
  const std::string& address() const override { return address_; }

  void expect(Ticket ticket) override {
    post([this, ticket] { expected_[ticket]; });
  }

  void receive(Ticket ticket, Buffer into, Done done) override {
    post([this, ticket, into = std::move(into), done = std::move(done)]() mutable {
      if (ends_by_) return done(closed());
      Expected& batch = expected_[ticket];
      batch.into = std::move(into);
      batch.done = std::move(done);
      read_if_ready(batch);
    });
  }

  void withdraw(Ticket ticket) override {
    post([this, ticket] {
      if (auto entry = expected_.extract(ticket)) abandon(entry.mapped());
    });
  }

  Task<Result<std::string>> send(std::string address, Ticket ticket, Buffer from,
                                 Sent done) override {
    return run_on(loop_, start_send(std::move(address), ticket, std::move(from), std::move(done)));
  }

  void close(std::chrono::milliseconds grace) override {
    post([this, grace] {
      ends_by_ = Clock::now() + grace;
      for (auto& [ticket, batch] : expected_) abandon(batch);
      while (!endpoints_.empty()) disconnect(*endpoints_.begin()->second, closed().error());
      tick_.notify_all();
    });
  }

 private:
  // The source's offer and the reader's buffer come in either order.
  struct Expected {
    void* offer = nullptr;
    std::size_t size = 0;
    Buffer into;
    Done done;
  };

  struct Endpoint : std::enable_shared_from_this<Endpoint> {
    std::string address;
    ucp_ep_h handle = nullptr;
    std::optional<Error> failure;
    std::size_t sends = 0;
    // Counted in ticks, so that a pause of our own is not blamed on the peer.
    std::chrono::milliseconds quiet{};
  };

  void post(std::move_only_function<void()> work) {
    loop_.post([self = shared_from_this(), work = std::move(work)]() mutable { work(); });
  }

  static ucs_status_t on_offer(void* rail, const void* header, std::size_t header_size, void* offer,
                               std::size_t size, const ucp_am_recv_param_t* how) noexcept {
    Ticket ticket{};
    if (header_size != sizeof ticket || (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
      return UCS_OK;
    }
    std::memcpy(ticket.data(), header, sizeof ticket);
    auto& self = *static_cast<UcxRail*>(rail);
    self.post([&self, ticket, offer, size] {
      const auto found = self.expected_.find(ticket);
      if (found == self.expected_.end() || found->second.offer != nullptr || self.ends_by_) {
        return self.decline(offer);
      }
      found->second.offer = offer;
      found->second.size = size;
      self.read_if_ready(found->second);
    });
    return UCS_INPROGRESS;
  }

  void read_if_ready(Expected& entry) {
    if (entry.offer == nullptr || !entry.done) return;
    Expected batch = std::exchange(entry, {});
    auto memory = context_->registered(batch.into);
    if (batch.size != batch.into.bytes.size()) {
      memory = fail(Code::kUnavailable, "a batch does not have the size that was announced");
    }
    if (!memory) {
      decline(batch.offer);
      return batch.done(Failure(memory.error()));
    }
    const auto start = [&](ucp_request_param_t& parameters) {
      parameters.cb.recv_am = UcxWorker::on_received;
      UcxContext::describe(*memory, parameters);
      return ucp_am_recv_data_nbx(receiver_->handle(), batch.offer, batch.into.bytes.data(),
                                  batch.size, &parameters);
    };
    receiver_->run(start, [memory, into = batch.into,
                           done = std::move(batch.done)](ucs_status_t status) mutable {
      into = {};
      done(status == UCS_OK ? Status() : ucx_failure("a transfer failed", status));
    });
  }

  void abandon(Expected& entry) {
    Expected batch = std::exchange(entry, {});
    if (batch.offer != nullptr) decline(batch.offer);
    batch.into = {};
    if (batch.done) batch.done(closed());
  }

  void decline(void* offer) {
    if (receiver_->handle() == nullptr) return;
    ucp_am_data_release(receiver_->handle(), offer);
    receiver_->wake();
  }

  Task<Result<std::string>> start_send(std::string address, Ticket ticket, Buffer from, Sent done) {
    if (ends_by_) co_return closed();
    const auto memory = context_->registered(from);
    SHUFFLED_CO_TRY(memory);
    const auto found = endpoint_to(address);
    SHUFFLED_CO_TRY(found);
    const std::shared_ptr<Endpoint>& to = *found;
    if (to->sends++ == 0) to->quiet = {};
    const auto header = std::make_shared<Ticket>(ticket);
    const auto start = [&](ucp_request_param_t& parameters) {
      UcxContext::describe(*memory, parameters);
      parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      parameters.flags = UCP_AM_SEND_FLAG_RNDV;
      return ucp_am_send_nbx(to->handle, kBatchId, header->data(), sizeof ticket, from.bytes.data(),
                             from.bytes.size(), &parameters);
    };
    std::string transport = transport_of(to->handle);
    sender_->run(start, [to, header, memory, from, transport,
                         done = std::move(done)](ucs_status_t status) mutable {
      --to->sends;
      to->quiet = {};
      if (status == UCS_OK) return done(transport);
      done(Failure(to->failure.value_or(ucx_failure("a transfer failed", status).error())));
    });
    co_return transport;
  }

  Result<std::shared_ptr<Endpoint>> endpoint_to(const std::string& address) {
    if (const auto found = endpoints_.find(address); found != endpoints_.end()) {
      if (!found->second->failure) return found->second;
      disconnect(*found->second, *found->second->failure);
    }
    auto endpoint = std::make_shared<Endpoint>();
    endpoint->address = address;
    // Without this mode a forced close is refused, and operations can hang.
    const ucp_ep_params_t parameters{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(address.data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_error, endpoint.get()}};
    const ucs_status_t status = ucp_ep_create(sender_->handle(), &parameters, &endpoint->handle);
    if (status != UCS_OK) return ucx_failure("cannot connect", status);
    return endpoints_[address] = std::move(endpoint);
  }

  static void on_error(void* endpoint, ucp_ep_h /*handle*/, ucs_status_t status) noexcept {
    static_cast<Endpoint*>(endpoint)->failure = ucx_failure("its endpoint failed", status).error();
  }

  // By force, which takes its buffers from the peer. A graceful close would wait for a dead one.
  void disconnect(Endpoint& endpoint, const Error& reason) {
    const auto start = [&](ucp_request_param_t& parameters) {
      parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
      return ucp_ep_close_nbx(endpoint.handle, &parameters);
    };
    if (!endpoint.failure) endpoint.failure = reason;
    sender_->run(start, [kept = endpoint.shared_from_this()](ucs_status_t /*status*/) {});
    endpoints_.erase(endpoint.address);
  }

  void close_spent_endpoints() {
    for (auto next = endpoints_.begin(); next != endpoints_.end();) {
      Endpoint& endpoint = *(next++)->second;
      endpoint.quiet += kTick;
      if (endpoint.failure ||
          endpoint.quiet > (endpoint.sends > 0 ? options_.stall : options_.idle)) {
        disconnect(endpoint, make_error(Code::kUnavailable, "it carried nothing for " +
                                                                format_duration(options_.stall)));
      }
    }
  }

  static Task<> keep_time(std::shared_ptr<UcxRail> self, std::unique_ptr<Counted> counted) {
    const auto is_busy = [](const auto& worker) { return worker && !worker->is_idle(); };
    while (!self->ends_by_ || (Clock::now() < *self->ends_by_ &&
                               (is_busy(self->sender_) || is_busy(self->receiver_)))) {
      co_await self->tick_.wait_until(Clock::now() + kTick);
      self->close_spent_endpoints();
    }
    for (const auto& worker : {self->sender_, self->receiver_}) {
      if (worker) worker->destroy();
    }
    // Behind the completions that were just posted.
    self->loop_.post([counted = std::move(counted)] {});
  }

  Loop& loop_;
  const RailPlan plan_;
  const RailOptions options_;
  const std::shared_ptr<UcxContext> context_;
  std::string address_;

  // These belong to the loop.
  std::shared_ptr<UcxWorker> sender_;
  std::shared_ptr<UcxWorker> receiver_;
  std::map<Ticket, Expected> expected_;
  std::map<std::string, std::shared_ptr<Endpoint>> endpoints_;
  std::optional<Deadline> ends_by_;
  Signal tick_{loop_};
};

}  // namespace

Result<std::shared_ptr<Rail>> Rail::open(Loop& loop, const RailPlan& plan, RailOptions options,
                                         Counter& unfinished) {
  auto context = UcxContext::create(plan.port, plan.settings, plan.can_sleep);
  SHUFFLED_TRY(context);
  auto rail = std::make_shared<UcxRail>(loop, plan, options, std::move(*context));
  Status started;
  loop.run_and_wait([&] { started = rail->start(unfinished); });
  if (started) return rail;
  rail->close({});
  return Failure(started.error());
}

}  // namespace shuffled
