// Moves messages and bulk bytes between daemons. It knows nothing of what they mean, and keeps no
// time: handshakes, heartbeats and deadlines are the peer layer's, so every transport gets them.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/types.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

// Bulk bytes that a peer has announced. They move only once they have somewhere to land, and
// destroying this declines them.
class Bulk {
 public:
  virtual ~Bulk() = default;
  virtual std::size_t size() const = 0;
  // Call it at most once, with exactly size() bytes. The buffer is the transport's until the task
  // finishes; to give up early, close the link.
  virtual Task<Status> receive(Buffer into) = 0;
};

// What carries a link's data.
struct Route {
  std::string transport;
  std::string device;
  bool rdma = false;
};

// A connection. It belongs to the loop that it was made on. Messages may overtake one another.
class Link {
 public:
  static constexpr std::size_t kMaxMessageBytes = 64 * kKiB;
  static constexpr std::size_t kMaxMessageBytesWithBulk = kKiB;

  // They run on the link's loop, never from inside a call to the link, and not after close().
  struct Handlers {
    // The bulk is null if the message has none.
    std::function<void(std::string message, std::unique_ptr<Bulk> bulk)> on_message;
    std::function<void(const Error&)> on_failure;
  };

  virtual ~Link() = default;

  // Call it before returning to the loop.
  virtual void start(Handlers handlers) = 0;
  // The buffer is the transport's until the task finishes. Success is no proof of delivery.
  virtual Task<Status> send(std::string message, Buffer bulk) = 0;
  // Fails what is in flight. Every link must be closed, a failed one too.
  virtual void close() = 0;
  // Settled once a message has arrived.
  virtual Route route() const = 0;
  virtual bool takes_splices() const { return false; }
  // Grows while a transfer is under way, however slowly. It stays 0 if the link cannot tell.
  virtual std::uint64_t bytes_moved() { return 0; }
};

class Transport : public Registrar {
 public:
  using Accept = std::function<void(Loop&, std::shared_ptr<Link>, const asio::ip::address& from)>;

  virtual std::string name() const = 0;
  virtual std::vector<std::string> devices() const = 0;

  // Returns the port. `accept` runs on the new link's loop.
  virtual Result<std::uint16_t> listen(const asio::ip::tcp::endpoint& address, Accept accept) = 0;
  // Once it returns, `accept` is not called again.
  virtual void stop_listening() = 0;

  // Call it on `loop`. It returns at once, and a failure to connect reaches the link's handler.
  // kResourceExhausted means that the fault is this node's.
  virtual Result<std::shared_ptr<Link>> dial(Loop& loop,
                                             const asio::ip::tcp::endpoint& address) = 0;
};

}  // namespace shuffled
