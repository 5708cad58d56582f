// Calls and replies over one link, with the heartbeat that notices a frozen or vanished peer.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "daemon/peer/frames.h"
#include "daemon/peer/patience.h"
#include "daemon/peer/peer_table.h"
#include "daemon/transport/link.h"
#include "daemon/transport/subnets.h"

namespace shuffled {

struct PeerTimeouts {
  // How long a connection may be silent, a transfer may stall, or a handshake may take.
  std::chrono::milliseconds silence = std::chrono::seconds(10);
  // A connection that we dialled is closed after this long without a call.
  std::chrono::milliseconds idle = std::chrono::minutes(5);
};

// Which of those that have proved themselves are served and dialled.
struct PeerLimits {
  Subnets allowed;
  // On each loop, in each direction.
  std::size_t most_connections = 4096;

  Status check_allowed(const std::string& ip) const;
};

// Asked at each beat of a wait, which ends with its failure.
using GoesOn = std::function<Status()>;

struct Reply {
  wire::Frame frame;
  std::unique_ptr<Bulk> bulk;
};

// Belongs to one loop. Callers keep a reference to it across every await.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    // Set on the side that accepted the connection.
    std::function<void(wire::Frame request)> on_request;
    std::function<void(const Error& reason)> on_closed;
  };

  // `address` is empty for an accepted connection, whose peer has yet to say who it is.
  Connection(Loop& loop, PeerTable& table, PeerTimeouts timeouts, std::string address);

  // Starts the clock, which also limits the time to attach a link and shake hands.
  void start(Handlers handlers);
  void attach(std::shared_ptr<Link> link);
  // Completes the handshake.
  Status establish(const wire::Hello& own, const wire::Hello& hello);
  Task<Status> wait_until_established(const GoesOn& goes_on);

  // An error frame comes back as a failure. With no `goes_on`, it waits while the connection lasts.
  Task<Result<Reply>> call(wire::Frame request, GoesOn goes_on = nullptr);
  Task<Status> receive(Bulk& bulk, Buffer into);
  Task<Status> reply(std::uint64_t call_id, wire::Frame frame, Buffer bulk = {});

  // Whether the peer has shown life in the last beat or two. It pings one that is quiet.
  bool is_heard();

  // Fails every call with `reason`. Only the first one counts.
  void close(const Error& reason);

  Loop& loop() const { return loop_; }
  const std::string& address() const { return address_; }
  const Link& link() const { return *link_; }
  bool is_established() const { return is_established_; }
  bool needs_rdma() const { return needs_rdma_; }
  bool is_closed() const { return closed_.has_value(); }

 private:
  struct PendingCall {
    Signal answered;
    std::optional<Reply> reply;
  };

  void on_message(const std::string& message, std::unique_ptr<Bulk> bulk);
  void post_frame(wire::Frame frame);
  Task<Status> transfer(Task<Status> moving);
  Task<> keep_time();
  void tick();
  void note_life();
  void note_moved_bytes();

  Loop& loop_;
  PeerTable& table_;
  PeerTimeouts timeouts_;
  std::string address_;
  Handlers handlers_;
  std::shared_ptr<Link> link_;
  bool is_established_ = false;
  bool needs_rdma_ = false;
  std::optional<Error> closed_;
  Signal state_changed_;

  std::uint64_t last_call_id_ = 0;
  std::unordered_map<std::uint64_t, PendingCall*> calls_;
  std::size_t transfers_ = 0;

  // Counted in ticks, not by the clock, so that a pause of our own is not blamed on the peer.
  Signal clock_;
  int silent_ticks_ = 0;
  int stalled_ticks_ = 0;
  Deadline last_call_ = Clock::now();
  Deadline last_heard_;
  Deadline last_ping_;
  std::uint64_t bytes_moved_ = 0;
};

}  // namespace shuffled
