// What gRPC is to a real daemon: it carries a client's calls to the daemon's own handlers.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "daemon/api/calls.h"
#include "tests/sim/scheduler.h"

namespace shuffled::sim {

class Call : public Stream, public std::enable_shared_from_this<Call> {
 public:
  using Handler = std::function<Task<Status>(std::shared_ptr<Call>)>;

  explicit Call(Caller caller) : caller_(caller) {}

  // These are the client's, and block.
  void send(const Message& message);
  void half_close();
  // False once the call has ended well. A call that outlasts the deadline is cancelled.
  Result<bool> receive(Message& message, Time deadline);
  // As when the client exits.
  void cancel();

  // These are the daemon's.
  Loop& loop() override { return *loop_; }
  const Caller& caller() const override { return caller_; }
  Task<Result<bool>> read(Message& message) override;
  Task<Status> write(const Message& message) override;
  void on_cancel(std::function<void()> handler) override;
  void end(const Status& outcome);

 private:
  void wake_handler();

  // Null once the handler has ended.
  Loop* loop_ = nullptr;
  Caller caller_;
  std::deque<std::string> requests_;
  std::deque<std::string> responses_;
  bool is_half_closed_ = false;
  bool is_cancelled_ = false;
  std::optional<Status> outcome_;
  std::function<void()> on_cancel_;
  std::optional<Signal> handler_waits_;
  Waiters client_waits_;

  friend class Front;
};

// The socket of one machine's daemon.
class Front {
 public:
  using Streaming = Task<Status> (*)(Node&, std::shared_ptr<Stream>);
  template <typename Request, typename Response>
  using Unary = Task<Status> (*)(calls::Context, const Request&, Response&);

  void open(Node& node) { node_ = &node; }
  // Cancels every call, and blocks until their handlers have returned.
  void close();
  // The daemon has died.
  void break_off();
  // Null while no daemon serves.
  Node* node() const { return node_; }

  std::shared_ptr<Call> stream(const Caller& caller, Streaming handler);

  template <typename Request, typename Response>
  Result<Response> ask(const Caller& caller, Unary<Request, Response> handler,
                       const Request& request, Time deadline, bool is_for_leases = false) {
    const auto call = start(caller, is_for_leases, [node = node_, handler](auto started) {
      return answer(*node, handler, std::move(started));
    });
    call->send(request);
    Response response;
    SHUFFLED_TRY(call->receive(response, deadline));
    return response;
  }

 private:
  template <typename Request, typename Response>
  static Task<Status> answer(Node& node, Unary<Request, Response> handler,
                             std::shared_ptr<Call> call) {
    Request request;
    SHUFFLED_CO_TRY(co_await call->read_first(request));
    Cancellation cancellation;
    call->on_cancel([&] { cancellation.cancel(); });
    Response response;
    const Status handled =
        co_await handler({node, call->loop(), call->caller(), cancellation}, request, response);
    call->on_cancel([] {});
    co_return handled ? co_await call->write(response) : handled;
  }

  std::shared_ptr<Call> start(const Caller& caller, bool is_for_leases, Call::Handler handler);
  Task<> serve(std::shared_ptr<Call> call, Call::Handler handler);

  Node* node_ = nullptr;
  std::list<std::shared_ptr<Call>> calls_;
  Waiters call_ended_;
};

// What a client sees of a daemon that is down, or does not answer in time.
Failure daemon_is_away();
Failure client_gave_up();

}  // namespace shuffled::sim
