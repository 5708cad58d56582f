// One direction of a connection: packets in order, which a path delays, holds up or damages.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "common/types.h"
#include "tests/sim/scheduler.h"

namespace shuffled::sim {

// From one machine to another.
struct Path {
  Time slowest = 300us;
  // Packets are sent again until it is 0, as TCP does.
  int blocks = 0;
  // Runs on the next bulk bytes that are not encrypted.
  std::function<void(std::string& bytes)> garble;
};

struct Packet {
  enum class Kind : std::uint8_t { kDial, kMessage, kBulk, kEnd };

  Kind kind;
  std::string bytes;
  // Of the bulk that follows a message.
  std::size_t bulk_size = 0;
};

class Wire : public std::enable_shared_from_this<Wire> {
 public:
  explicit Wire(Path& path) : path(path) {}

  void send(Packet packet) {
    unread_bytes += packet.bytes.size();
    in_flight_.push_back(std::move(packet));
    if (in_flight_.size() == 1) deliver_in(dice().spread(10us, path.slowest));
  }

  Path& path;
  // Runs in an event.
  std::function<void(Packet)> on_arrival;
  // Sent, and not yet taken by the program at the other end.
  std::size_t unread_bytes = 0;

 private:
  void deliver_in(Time delay) {
    scheduler->at(now() + delay, [self = shared_from_this()] { self->deliver(); });
  }

  void deliver() {
    if (path.blocks > 0) return deliver_in(dice().spread(100ms, 400ms));
    Packet packet = std::move(in_flight_.front());
    in_flight_.pop_front();
    if (!in_flight_.empty()) deliver_in(dice().spread(10us, path.slowest / 4));
    on_arrival(std::move(packet));
  }

  std::deque<Packet> in_flight_;
};

}  // namespace shuffled::sim
