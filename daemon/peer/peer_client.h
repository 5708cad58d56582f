// Asks other daemons for things, over connections that are made when first needed.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "daemon/peer/connection.h"
#include "daemon/peer/trust.h"
#include "daemon/store/identity.h"
#include "daemon/store/shuffle.h"
#include "daemon/transport/address.h"

namespace shuffled {

// Each call runs on the loop that it is given, over that loop's own connection. Its error has the
// location set, and names it.
class PeerClient {
 public:
  using Announced = std::function<void(const BatchLayout&)>;

  // With no transport, every call fails and says why.
  PeerClient(Loops& loops, Transport* transport, PeerTable& table, PeerTimeouts timeouts,
             const PeerTrust& trust, Location self, const Identity& identity);

  // Pulls from a peer that UCX reaches by TCP on one of these interfaces then move to that peer's
  // direct port. Call it before any other.
  void use_direct(Transport& direct, std::vector<std::string> interfaces);

  bool is_local(const Location& location) const;
  // Whether this daemon has outputs from that node, whose disk it has or is a copy of.
  bool may_stand_in_for(const Location& location) const;
  // For the beats of one who waits for pulls.
  bool hears_source(Loop& loop, const Location& source) { return hears(loop, source, Lane::kBulk); }

  // One attempt to pull one batch. `announced` runs before its bytes move, so that the next pull
  // can start. Until then `goes_on` may end it; from then on the buffer is busy until the task
  // finishes.
  Task<Status> pull(Loop& loop, const Location& source, const Selection& selection, Buffer into,
                    GoesOn goes_on, Announced announced);

  Task<Result<Usage>> remove(Loop& loop, Location target, AppKey app,
                             std::optional<ShuffleId> shuffle, RetryFor retry_for);
  Task<Status> renew(Loop& loop, Location target, AppKey app, RetryFor retry_for);
  // Fetches test bytes over the bulk connection, checks them, and returns how many there were.
  Task<Result<std::size_t>> probe(Loop& loop, Location source, Buffer into);
  // Has `source` log the failure of a fetch, if it can be reached.
  Task<> complain(Loop& loop, Location source, std::uint64_t fetch_id, std::string message);

  // Closes every connection, and fails every later call.
  void stop();

 private:
  // Control calls have their own connection, so they never queue behind bulk.
  enum class Lane : std::uint8_t { kControl, kBulk };
  struct PerLoop {
    std::map<std::pair<std::string, Lane>, std::shared_ptr<Connection>> connections;
    // Those that are about to replace one of the above, or have been replaced.
    std::set<std::shared_ptr<Connection>> in_passing;
    bool is_stopped = false;
  };
  struct Answer {
    std::shared_ptr<Connection> connection;
    Reply reply;
  };

  std::optional<Whereabouts::Sighting> elsewhere(const Location& target, Lane lane);
  bool hears(Loop& loop, const Location& target, Lane lane);
  Task<Result<wire::Frame>> call_patiently(Loop& loop, const Location& target, wire::Frame request,
                                           RetryFor retry_for);
  // At the location's address, or else where its node has been seen.
  Task<Result<Answer>> call(Loop& loop, const Location& target, Lane lane, wire::Frame request,
                            const GoesOn& goes_on);
  Task<Result<Answer>> call_at(Loop& loop, const Location& target, const std::string& address,
                               Lane lane, const wire::Frame& request, const GoesOn& goes_on);
  Failure failure_at(const Loop& loop, const Location& target, Error error) const;
  Result<std::shared_ptr<Connection>> connection_to(Loop& loop, const std::string& address,
                                                    Lane lane);
  std::shared_ptr<Connection> new_connection(Loop& loop, const std::string& address, Lane lane);
  Task<> connect(std::shared_ptr<Connection> connection, HostPort address, Lane lane);
  Task<> move_to_direct(std::shared_ptr<Connection> current, asio::ip::tcp::endpoint port);
  // Returns the peer's direct port, or 0.
  Task<Result<std::uint16_t>> shake_hands(Connection& connection, Transport& transport,
                                          asio::ip::tcp::endpoint address);

  Loops& loops_;
  Transport* transport_;
  Transport* direct_ = nullptr;
  std::vector<std::string> direct_interfaces_;
  PeerTable& table_;
  PeerTimeouts timeouts_;
  const PeerTrust& trust_;
  Location self_;
  const Identity& identity_;
  std::vector<PerLoop> per_loop_;
};

// Makes `error` the fault of that location, unless it is about one output or the request.
Failure blame_location(const Location& location, Error error);

}  // namespace shuffled
