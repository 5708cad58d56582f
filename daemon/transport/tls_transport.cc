#include "daemon/transport/tls_transport.h"

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>

#include "daemon/base/log.h"
#include "daemon/transport/tls_link.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

class TlsTransport : public Transport {
 public:
  TlsTransport(Loops& loops, std::shared_ptr<const TlsCredentials> credentials,
               std::string interface)
      : loops_(loops),
        credentials_(std::move(credentials)),
        route_{"tls", std::move(interface)},
        acceptor_(loops[0].context()),
        stopped_(loops[0]) {}
  TlsTransport(const TlsTransport&) = delete;
  TlsTransport& operator=(const TlsTransport&) = delete;
  ~TlsTransport() override { TlsTransport::stop_listening(); }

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
    return make_tls_link(loop, std::move(socket), address, credentials_, route_);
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
          auto link = make_tls_link(loop, std::move(socket), std::nullopt, credentials_, route_);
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
  std::shared_ptr<const TlsCredentials> credentials_;
  Route route_;
  Accept accept_;
  // These belong to the first loop, once it listens.
  tcp::acceptor acceptor_;
  bool is_accepting_ = false;
  Signal stopped_;
};

}  // namespace

std::unique_ptr<Transport> make_tls_transport(Loops& loops,
                                              std::shared_ptr<const TlsCredentials> credentials,
                                              std::string interface) {
  // OpenSSL writes to its socket with a plain write().
  std::signal(SIGPIPE, SIG_IGN);
  return std::make_unique<TlsTransport>(loops, std::move(credentials), std::move(interface));
}

}  // namespace shuffled
