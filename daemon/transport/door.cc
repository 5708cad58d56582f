#include "daemon/transport/door.h"

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>

#include "daemon/base/log.h"
#include "daemon/transport/tcp_link.h"

namespace shuffled {

using asio::ip::tcp;

Door::Door(Loops& loops, const Credentials& credentials, std::size_t cipher_threads,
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

Result<std::uint16_t> Door::listen(const tcp::endpoint& address) {
  try {
    acceptor_ = tcp::acceptor(loops_[0].context(), address, /*reuse_addr=*/true);
  } catch (const boost::system::system_error& error) {
    const bool is_busy = error.code() == asio::error::address_in_use;
    return fail(Code::kFailedPrecondition, "{}",
                is_busy ? "the port is in use" : error.code().message());
  }
  return acceptor_.local_endpoint().port();
}

void Door::start_accepting(Accept accept) {
  accept_ = std::move(accept);
  is_accepting_ = true;
  loops_[0].spawn(accept_all());
}

void Door::stop_accepting() {
  loops_[0].run_and_wait(close_acceptor());
  // Some sockets may be on their way to other loops.
  for (std::size_t index = 0; index < loops_.size(); ++index) loops_[index].run_and_wait([] {});
}

Result<std::shared_ptr<Link>> Door::dial(Loop& loop, const tcp::endpoint& address) {
  tcp::socket socket(loop.context());
  boost::system::error_code error;
  socket.open(address.protocol(), error);
  if (error) return fail(Code::kResourceExhausted, "cannot make a socket: {}", error.message());
  return link_of(loop, std::move(socket), address);
}

std::shared_ptr<Link> Door::link_of(Loop& loop, tcp::socket socket,
                                    std::optional<tcp::endpoint> dial) {
  return std::make_shared<TcpLink>(TcpLink::Parts{credentials_, ciphers_, interface_}, loop,
                                   std::move(socket), std::move(dial));
}

Task<> Door::accept_all() {
  Signal pause(loops_[0]);
  for (std::size_t turn = 0; acceptor_.is_open(); ++turn) {
    Loop& loop = loops_[turn % loops_.size()];
    tcp::socket socket(loop.context());
    tcp::endpoint from;
    boost::system::error_code error;
    co_await acceptor_.async_accept(socket, from, redirect_error(asio::use_awaitable, error));
    if (!error) {
      loop.post([this, &loop, socket = std::move(socket), from]() mutable {
        accept_(loop, link_of(loop, std::move(socket), std::nullopt), from.address());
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

Task<> Door::close_acceptor() {
  acceptor_.close();
  while (is_accepting_) co_await stopped_.wait();
}

}  // namespace shuffled
