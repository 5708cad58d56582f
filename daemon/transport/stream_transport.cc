#include "daemon/transport/stream_transport.h"

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>

#include "daemon/base/log.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

class StreamTransport : public Transport {
 public:
  StreamTransport(Loops& loops, Route route, MakeLink make_link)
      : loops_(loops),
        route_(std::move(route)),
        make_link_(std::move(make_link)),
        acceptor_(loops[0].context()),
        stopped_(loops[0]) {}
  StreamTransport(const StreamTransport&) = delete;
  StreamTransport& operator=(const StreamTransport&) = delete;
  ~StreamTransport() override { StreamTransport::stop_listening(); }

  std::string name() const override { return route_.transport; }
  std::vector<std::string> devices() const override { return {route_.device}; }

  Result<std::unique_ptr<Registration>> register_memory(MutableBytes /*memory*/) override {
    return nullptr;
  }

  Result<std::uint16_t> listen(const tcp::endpoint& address, Accept accept) override {
    try {
      acceptor_ = tcp::acceptor(loops_[0].context(), address, /*reuse_addr=*/true);
    } catch (const boost::system::system_error& error) {
      const bool is_busy = error.code() == asio::error::address_in_use;
      return fail(Code::kFailedPrecondition, "{}",
                  is_busy ? "the port is in use" : error.code().message());
    }
    const std::uint16_t port = acceptor_.local_endpoint().port();
    accept_ = std::move(accept);
    is_accepting_ = true;
    loops_[0].spawn(accept_all());
    return port;
  }

  void stop_listening() override {
    loops_[0].run_and_wait(close_acceptor());
    // Some sockets may be on their way to other loops.
    for (std::size_t index = 0; index < loops_.size(); ++index) loops_[index].run_and_wait([] {});
  }

  Result<std::shared_ptr<Link>> dial(Loop& loop, const tcp::endpoint& address) override {
    tcp::socket socket(loop.context());
    boost::system::error_code error;
    socket.open(address.protocol(), error);
    if (error) {
      return fail(Code::kResourceExhausted, "cannot make a socket: {}", error.message());
    }
    return make_link_({loop, std::move(socket), address, route_});
  }

 private:
  Task<> accept_all() {
    Signal pause(loops_[0]);
    for (std::size_t turn = 0; acceptor_.is_open(); ++turn) {
      Loop& loop = loops_[turn % loops_.size()];
      tcp::socket socket(loop.context());
      tcp::endpoint from;
      boost::system::error_code error;
      co_await acceptor_.async_accept(socket, from, redirect_error(asio::use_awaitable, error));
      if (!error) {
        loop.post([this, &loop, socket = std::move(socket), from]() mutable {
          auto link = make_link_({loop, std::move(socket), std::nullopt, route_});
          if (link) accept_(loop, std::move(*link), from.address());
        });
      } else if (acceptor_.is_open()) {
        // Out of descriptors, most likely, and trying again at once would spin.
        log::warning("cannot accept a peer's connection: {}", error.message());
        co_await pause.wait_until(Clock::now() + std::chrono::milliseconds(500));
      }
    }
    is_accepting_ = false;
    stopped_.notify_all();
  }

  Task<> close_acceptor() {
    acceptor_.close();
    while (is_accepting_) co_await stopped_.wait();
  }

  Loops& loops_;
  Route route_;
  MakeLink make_link_;
  Accept accept_;
  // These belong to the first loop, once it listens.
  tcp::acceptor acceptor_;
  bool is_accepting_ = false;
  Signal stopped_;
};

}  // namespace

std::unique_ptr<Transport> make_stream_transport(Loops& loops, Route route, MakeLink make_link) {
  // Neither OpenSSL's writes nor splice() can ask to be spared this signal.
  std::signal(SIGPIPE, SIG_IGN);
  return std::make_unique<StreamTransport>(loops, std::move(route), std::move(make_link));
}

}  // namespace shuffled
