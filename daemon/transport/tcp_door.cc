#include "daemon/transport/tcp_door.h"

#include <csignal>

#include "daemon/base/log.h"
#include "daemon/transport/tcp_link.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

tcp::endpoint endpoint_of(const HostPort& numeric) {
  return {asio::ip::make_address(numeric.host), numeric.port};
}

class TcpDoor : public Door {
 public:
  TcpDoor(Loops& loops, const Credentials& credentials, std::size_t cipher_threads,
          std::string interface)
      : loops_(loops),
        credentials_(credentials),
        ciphers_(cipher_threads),
        interface_(std::move(interface)),
        acceptor_(loops[0].context()),
        stopped_(loops[0]) {
    // Neither OpenSSL's writes nor splice() can ask to be spared this signal.
    std::signal(SIGPIPE, SIG_IGN);
  }
  ~TcpDoor() override { TcpDoor::stop_accepting(); }

  Result<std::uint16_t> listen(const HostPort& numeric) override {
    try {
      acceptor_ = tcp::acceptor(loops_[0].context(), endpoint_of(numeric), /*reuse_addr=*/true);
    } catch (const boost::system::system_error& error) {
      const bool is_busy = error.code() == asio::error::address_in_use;
      return fail(Code::kFailedPrecondition, "{}",
                  is_busy ? "the port is in use" : error.code().message());
    }
    return acceptor_.local_endpoint().port();
  }

  void start_accepting(Accept accept) override {
    accept_ = std::move(accept);
    is_accepting_ = true;
    loops_[0].spawn(accept_all());
  }

  void stop_accepting() override {
    loops_[0].run_and_wait(close_acceptor());
    // Some sockets may be on their way to other loops.
    for (std::size_t index = 0; index < loops_.size(); ++index) loops_[index].run_and_wait([] {});
  }

  Task<Result<HostPort>> resolve(Loop& loop, HostPort address, bool prefer_ipv6) override {
    boost::system::error_code error;
    std::ignore = asio::ip::make_address(address.host, error);
    if (!error) co_return address;
    tcp::resolver resolver(loop.context());
    tcp::resolver::results_type found;
    error = co_await Outcome(resolver.async_resolve(address.host, ""), found);
    if (error || found.empty()) {
      co_return fail(Code::kUnavailable, "cannot resolve its name: {}", error.message());
    }
    const auto preferred = std::ranges::find_if(found, [&](const auto& entry) {
      return entry.endpoint().address().is_v6() == prefer_ipv6;
    });
    const tcp::endpoint chosen = (preferred == found.end() ? found.begin() : preferred)->endpoint();
    co_return HostPort{chosen.address().to_string(), address.port};
  }

  Result<std::shared_ptr<Link>> dial(Loop& loop, const HostPort& numeric) override {
    const tcp::endpoint address = endpoint_of(numeric);
    tcp::socket socket(loop.context());
    boost::system::error_code error;
    socket.open(address.protocol(), error);
    if (error) return fail(Code::kResourceExhausted, "cannot make a socket: {}", error.message());
    return link_of(loop, std::move(socket), address);
  }

 private:
  std::shared_ptr<Link> link_of(Loop& loop, tcp::socket socket, std::optional<tcp::endpoint> dial) {
    return std::make_shared<TcpLink>(TcpLink::Parts{credentials_, ciphers_, interface_}, loop,
                                     std::move(socket), std::move(dial));
  }

  Task<> accept_all() {
    Signal pause(loops_[0]);
    for (std::size_t turn = 0; acceptor_.is_open(); ++turn) {
      Loop& loop = loops_[turn % loops_.size()];
      tcp::socket socket(loop.context());
      tcp::endpoint from;
      const auto error = co_await Outcome(acceptor_.async_accept(socket, from));
      if (!error) {
        loop.post([this, &loop, socket = std::move(socket), from]() mutable {
          accept_(loop, link_of(loop, std::move(socket), std::nullopt), from.address().to_string());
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
  const Credentials& credentials_;
  BlockingPool ciphers_;
  std::string interface_;
  Accept accept_;
  // These belong to the first loop, once it accepts.
  tcp::acceptor acceptor_;
  bool is_accepting_ = false;
  Signal stopped_;
};

}  // namespace

std::unique_ptr<Door> make_tcp_door(Loops& loops, const Credentials& credentials,
                                    std::size_t cipher_threads, std::string interface) {
  return std::make_unique<TcpDoor>(loops, credentials, cipher_threads, std::move(interface));
}

}  // namespace shuffled
