// A link over one TCP connection. docs/peer-protocol.md has the framing.
#pragma once

#include <memory>
#include <optional>

#include "daemon/transport/transport.h"

namespace shuffled {

// One byte stream, so bulk that nobody has collected holds up the messages behind it. A subclass
// moves the bytes.
class StreamLink : public Link, public std::enable_shared_from_this<StreamLink> {
 public:
  struct Ends {
    Loop& loop;
    // It belongs to the loop, and is connected already unless there is an address to dial.
    asio::ip::tcp::socket socket;
    std::optional<asio::ip::tcp::endpoint> dial;
    Route route;
  };

  explicit StreamLink(Ends ends);

  void start(Handlers handlers) final;
  Task<Status> send(std::string message, Buffer bulk) final;
  void close() final;
  Route route() const final { return ends_.route; }
  std::uint64_t bytes_moved() final;

 protected:
  // These run once the socket is connected, and does not block.
  virtual Task<Status> shake_hands() { co_return Status(); }
  virtual Task<Status> read(MutableBytes into) = 0;
  virtual Task<Status> write(Bytes message, Buffer bulk) = 0;
  // Before each message is handed on.
  virtual Status check_peer() const { return {}; }

  int descriptor() { return ends_.socket.native_handle(); }
  bool has_dialled() const { return ends_.dial.has_value(); }
  // Check this before each use of the descriptor, which is closed once it fails.
  Status state() const { return failure_ ? Failure(*failure_) : Status(); }
  Task<> wait_for(asio::socket_base::wait_type readiness);

 private:
  class StreamBulk;

  static Task<> run(std::shared_ptr<StreamLink> self);
  Task<Status> connect();
  Task<Status> read_frame();
  void settle_bulk(std::size_t unread);
  Task<Status> skip(std::size_t size);
  Task<> linger();
  void pass_turn();
  void stop(const Error& reason);

  Ends ends_;
  Handlers handlers_;
  std::optional<Error> failure_;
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
