// The one TCP port for peers, and the way to theirs.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <memory>

#include "daemon/loop/blocking_pool.h"
#include "daemon/transport/credentials.h"
#include "daemon/transport/link.h"

namespace shuffled {

// No link hands on a message before its peer has proved itself. Close them all before destroying
// it.
class Door {
 public:
  using Accept = std::function<void(Loop&, std::shared_ptr<Link>, const asio::ip::address& from)>;

  // `interface` is only reported.
  Door(Loops& loops, const Credentials& credentials, std::size_t cipher_threads,
       std::string interface);
  Door(const Door&) = delete;
  Door& operator=(const Door&) = delete;
  ~Door() { stop_accepting(); }

  // Returns the port. Peers wait in the kernel's queue until start_accepting().
  Result<std::uint16_t> listen(const asio::ip::tcp::endpoint& address);
  // `accept` runs on the new link's loop, and never once stop_accepting() has returned.
  void start_accepting(Accept accept);
  void stop_accepting();

  // Call it on `loop`. It returns at once, and a failure to connect reaches the link's handler.
  // kResourceExhausted means that the fault is this node's.
  Result<std::shared_ptr<Link>> dial(Loop& loop, const asio::ip::tcp::endpoint& address);

 private:
  std::shared_ptr<Link> link_of(Loop& loop, asio::ip::tcp::socket socket,
                                std::optional<asio::ip::tcp::endpoint> dial);
  Task<> accept_all();
  Task<> close_acceptor();

  Loops& loops_;
  const Credentials& credentials_;
  BlockingPool ciphers_;
  std::string interface_;
  Accept accept_;
  // These belong to the first loop, once it accepts.
  asio::ip::tcp::acceptor acceptor_;
  bool is_accepting_ = false;
  Signal stopped_;
};

}  // namespace shuffled
