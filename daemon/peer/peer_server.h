// Answers other daemons from the store.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/base/statistics.h"
#include "daemon/loop/blocking_pool.h"
#include "daemon/peer/buffer_pool.h"
#include "daemon/peer/connection.h"
#include "daemon/peer/greeter.h"
#include "daemon/store/store.h"

namespace shuffled {

class PeerServer {
 public:
  struct Parts {
    Loops& loops;
    DiskThreads& disk;
    Store& store;
    BufferPool& buffers;
    PeerTable& table;
    Counters& counters;
    const PeerTrust& trust;
  };

  PeerServer(Parts parts, PeerTimeouts timeouts);

  // Requests wait for this, since the port is not known until the transport listens.
  void start(const PeerIdentity& self);
  // Call it on `loop`.
  void accept(Loop& loop, std::shared_ptr<Link> link, const asio::ip::address& from);
  // Closes every connection, and blocks until their requests have ended.
  void stop();

 private:
  struct Session;
  struct PerLoop {
    explicit PerLoop(Loop& loop) : changed(loop) {}

    std::optional<PeerIdentity> self;
    Deadline quiet_until;
    // With the address that each came from.
    std::map<std::shared_ptr<Connection>, asio::ip::address> connections;
    std::size_t requests = 0;
    Signal changed;
  };

  Status check_room(const PerLoop& state, const asio::ip::address& from) const;
  Task<> serve(std::shared_ptr<Session> session, wire::Frame request);
  Task<Status> greet(Session& session, const wire::Frame& request, PerLoop& state);
  Task<Status> answer(Session& session, const wire::Frame& request, const Location& self);
  Task<Status> answer_pull(Session& session, const wire::Frame& request);
  Task<Status> send_batch(Session& session, const wire::Frame& request);
  Task<Status> answer_probe(Session& session, const wire::Frame& request);
  Task<Status> answer_remove(Connection& connection, const wire::Frame& request);
  static void log_refusal(PerLoop& state, const asio::ip::address& from, const Error& reason);
  static Task<> drain(PerLoop& state);

  Parts parts_;
  PeerTimeouts timeouts_;
  std::deque<PerLoop> per_loop_;
};

}  // namespace shuffled
