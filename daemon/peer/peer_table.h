// What is known of each peer, for operators. Nothing on the data path depends on it.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/transport/transport.h"

namespace shuffled {

struct PeerStatus {
  Location location;
  std::string version;
  std::uint32_t connections = 0;
  Route route;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  std::string last_error;
  Deadline last_change;
};

// Safe to use from any thread. Peers are keyed by address.
class PeerTable {
 public:
  void connected(const Location& peer, const std::string& version, const Route& route);
  // `reason` is empty for a connection that was only idle.
  void disconnected(const std::string& address, bool was_connected, const std::string& reason);
  void transferred(const std::string& address, std::uint64_t sent, std::uint64_t received);

  std::vector<PeerStatus> snapshot() const;

 private:
  PeerStatus& entry_for(const std::string& address);

  // Guards peers_.
  mutable std::mutex mutex_;
  std::map<std::string, PeerStatus> peers_;
};

}  // namespace shuffled
