// Moves messages and bulk bytes between two daemons that have proved themselves. It knows nothing
// of what they mean, and keeps no time: heartbeats and deadlines are the peer layer's.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/error.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

// What carries bulk bytes.
struct Route {
  std::string transport;
  std::string device;
  bool rdma = false;
};

// Bulk bytes that a peer has announced. They move only once they have somewhere to land, and
// destroying this declines them.
class Bulk {
 public:
  virtual ~Bulk() = default;
  virtual std::size_t size() const = 0;
  virtual Route route() const = 0;
  // Call it at most once, with exactly size() bytes. To give up early, close the link.
  virtual Task<Status> receive(Buffer into) = 0;
};

// A connection. It belongs to the loop that it was made on.
class Link {
 public:
  static constexpr std::size_t kMaxMessageBytes = 64 * kKiB;

  // They run on the link's loop, never from inside a call to the link, and not after close().
  struct Handlers {
    // The bulk is null if the message has none.
    std::function<void(std::string message, std::unique_ptr<Bulk> bulk)> on_message;
    std::function<void(const Error&)> on_failure;
  };

  virtual ~Link() = default;

  // Call it before returning to the loop.
  virtual void start(Handlers handlers) = 0;
  // The buffer is the link's, to change too, until the task finishes. Success is no proof of
  // delivery.
  virtual Task<Status> send(std::string message, Buffer bulk) = 0;
  // Fails what is in flight. Every link must be closed, a failed one too.
  virtual void close() = 0;

  // Messages always are encrypted. Both ends must call this before any bulk is sent.
  virtual void encrypt_bulk() = 0;
  virtual bool takes_splices() const = 0;
  // The address that accepted the connection. Ends that disagree on it have a relay between them.
  virtual std::string accepted_at() const = 0;
  virtual Route route() const = 0;
  // Grows while a transfer is under way, however slowly.
  virtual std::uint64_t bytes_moved() = 0;
};

}  // namespace shuffled
