// What is known of each peer. All but its whereabouts is only for operators.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/base/stage.h"
#include "daemon/peer/whereabouts.h"
#include "daemon/transport/transport.h"

namespace shuffled {

struct PeerStatus {
  Location location;
  std::string version;
  std::uint32_t connections = 0;
  Route route;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t pulls = 0;
  std::chrono::nanoseconds pull_time{};
  std::string last_error;
  Deadline last_change;
};

// It only grows, and is never forgotten.
struct Traffic {
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  Latencies pulls;
};

// Those past the first 256 share the name "other".
using TrafficByName = std::map<std::string, Traffic>;

// Safe to use from any thread. Peers are keyed by address.
class PeerTable {
 public:
  void connected(const Location& peer, const std::string& version, const Route& route);
  // `reason` is empty for a connection that was only idle.
  void disconnected(const std::string& address, bool was_connected, const std::string& reason);
  void transferred(const std::string& address, std::uint64_t sent, std::uint64_t received);
  void pulled(const std::string& address, std::chrono::nanoseconds time);

  Whereabouts& whereabouts() { return whereabouts_; }

  std::vector<PeerStatus> snapshot() const;
  void read_traffic(const std::function<void(const TrafficByName& by_peer,
                                             const TrafficByName& by_transport)>& read) const;

 private:
  PeerStatus& entry_for(const std::string& address);
  std::array<Traffic*, 2> traffic_of(const PeerStatus& status);

  Whereabouts whereabouts_;
  // Guards all below.
  mutable std::mutex mutex_;
  std::map<std::string, PeerStatus> peers_;
  TrafficByName by_peer_;
  TrafficByName by_transport_;
};

}  // namespace shuffled
