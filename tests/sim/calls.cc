#include "tests/sim/calls.h"

#include "daemon/api/lease_calls.h"

namespace shuffled::sim {

Failure daemon_is_away() { return fail(Code::kUnavailable, "the daemon is away"); }
Failure client_gave_up() { return fail(Code::kCancelled, "the client gave the call up"); }

void Call::send(const Message& message) {
  requests_.push_back(message.SerializeAsString());
  wake_handler();
}

void Call::half_close() {
  is_half_closed_ = true;
  wake_handler();
}

Result<bool> Call::receive(Message& message, Time deadline) {
  // Far longer than the faults go on.
  const Time hangs_at = now() + 5min;
  while (responses_.empty() && !outcome_) {
    if (client_waits_.wait(std::min(deadline, hangs_at))) continue;
    require(now() < hangs_at, "a call has not returned");
    cancel();
    return client_gave_up();
  }
  if (responses_.empty()) return outcome_->transform([] { return false; });
  SHUFFLED_CHECK(message.ParseFromString(responses_.front()));
  responses_.pop_front();
  wake_handler();
  return true;
}

void Call::cancel() {
  if (loop_ == nullptr) return;
  loop_->post([self = shared_from_this()] {
    if (!std::exchange(self->is_cancelled_, true) && self->on_cancel_) self->on_cancel_();
    if (self->handler_waits_) self->handler_waits_->notify_all();
  });
}

void Call::wake_handler() {
  if (loop_ == nullptr) return;
  loop_->post([self = shared_from_this()] {
    if (self->handler_waits_) self->handler_waits_->notify_all();
  });
}

Task<Result<bool>> Call::read(Message& message) {
  co_await TurnOn(*loop_);
  while (requests_.empty() && !is_half_closed_ && !is_cancelled_) co_await handler_waits_->wait();
  if (is_cancelled_ || requests_.empty()) co_return false;
  SHUFFLED_CHECK(message.ParseFromString(requests_.front()));
  requests_.pop_front();
  co_return true;
}

Task<Status> Call::write(const Message& message) {
  // Flow control lets this many through before the client reads one.
  constexpr std::size_t kMostUnread = 2;
  std::string bytes = message.SerializeAsString();
  co_await TurnOn(*loop_);
  while (responses_.size() >= kMostUnread && !is_cancelled_) co_await handler_waits_->wait();
  if (is_cancelled_) co_return fail(Code::kCancelled, "the client has gone");
  responses_.push_back(std::move(bytes));
  client_waits_.wake_all();
  co_return Status();
}

void Call::on_cancel(std::function<void()> handler) {
  on_cancel_ = std::move(handler);
  if (is_cancelled_) on_cancel_();
}

void Call::end(const Status& outcome) {
  if (!outcome_) outcome_ = outcome;
  client_waits_.wake_all();
}

void Front::close() {
  node_ = nullptr;
  for (const auto& call : calls_) {
    call->end(daemon_is_away());
    call->cancel();
  }
  while (!calls_.empty()) call_ended_.wait();
}

void Front::break_off() {
  node_ = nullptr;
  // Kept, since their handlers are never resumed or destroyed.
  for (const auto& call : *new auto(std::exchange(calls_, {}))) {
    call->loop_ = nullptr;
    if (dice().one_in(2)) call->responses_.clear();
    call->end(daemon_is_away());
  }
}

std::shared_ptr<Call> Front::stream(const Caller& caller, Streaming handler) {
  return start(caller, /*is_for_leases=*/false, [node = node_, handler](auto started) {
    return handler(*node, std::move(started));
  });
}

std::shared_ptr<Call> Front::start(const Caller& caller, bool is_for_leases,
                                   Call::Handler handler) {
  auto call = std::make_shared<Call>(caller);
  if (node_ == nullptr) {
    call->end(daemon_is_away());
    return call;
  }
  call->loop_ = is_for_leases ? &calls::lease_loop(*node_) : &node_->loops.next();
  call->handler_waits_.emplace(*call->loop_);
  call->loop_->spawn(serve(calls_.emplace_back(call), std::move(handler)));
  return call;
}

Task<> Front::serve(std::shared_ptr<Call> call, Call::Handler handler) {
  call->end(co_await handler(call));
  call->loop_ = nullptr;
  call->on_cancel_ = nullptr;
  call->handler_waits_.reset();
  calls_.remove(call);
  call_ended_.wake_all();
}

}  // namespace shuffled::sim
