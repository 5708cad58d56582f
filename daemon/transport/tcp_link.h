// A link over one TCP connection. docs/peer-protocol.md has the framing.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <memory>
#include <optional>

#include "daemon/loop/blocking_pool.h"
#include "daemon/transport/credentials.h"
#include "daemon/transport/link.h"
#include "daemon/transport/seal.h"
#include "daemon/transport/tcp_stream.h"

namespace shuffled {

// One byte stream, so bulk that nobody has collected holds up the messages behind it.
class TcpLink : public Link, public std::enable_shared_from_this<TcpLink> {
 public:
  // They must last until the link is closed.
  struct Parts {
    const Credentials& credentials;
    BlockingPool& ciphers;
    // It is only reported.
    std::string interface;
  };

  // The socket belongs to the loop, and is connected already unless there is an address to dial.
  TcpLink(Parts parts, Loop& loop, asio::ip::tcp::socket socket,
          std::optional<asio::ip::tcp::endpoint> dial);

  void start(Handlers handlers) override;
  Task<Status> send(std::string message, Buffer bulk) override;
  void close() override;
  void encrypt_bulk() override { encrypts_bulk_ = true; }
  bool takes_splices() const override { return !encrypts_bulk_; }
  std::string accepted_at() const override { return stream_.accepted_at(); }
  Route route() const override { return {encrypts_bulk_ ? "tls" : "tcp", parts_.interface}; }
  std::uint64_t bytes_moved() override { return stream_.bytes_moved(); }

 private:
  class TcpBulk;

  static Task<> run(std::shared_ptr<TcpLink> self);
  Task<Status> read_frame();
  Task<Status> run_cipher(std::size_t size, std::function<Status()> job);
  void settle_bulk(std::size_t unread);
  Task<Status> skip(std::size_t size);
  void pass_turn();
  void stop(const Error& reason);

  Parts parts_;
  Loop& loop_;
  std::uint64_t trust_epoch_;
  TcpStream stream_;
  Handlers handlers_;
  bool encrypts_bulk_ = false;
  bool is_closed_ = false;

  // Senders take numbered turns. Turn 0 is the handshake's.
  std::uint64_t last_turn_ = 0;
  std::uint64_t current_turn_ = 0;
  Signal turn_changed_;
  // Unset while the last frame's bulk is neither received nor declined.
  std::optional<std::size_t> bytes_to_skip_;
  Signal bulk_settled_;
};

}  // namespace shuffled
