// Which other daemons are believed. docs/peer-protocol.md has the handshake.
#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "common/error.h"
#include "daemon/transport/subnets.h"

namespace shuffled {

inline constexpr std::size_t kChallengeBytes = 32;

// What both proofs of one handshake cover.
struct Transcript {
  std::string dialler_challenge;
  std::string acceptor_challenge;
  // "IP:PORT". It keeps a third party from passing a proof on to another daemon.
  std::string dialled;
};

enum class Side : std::uint8_t { kDialler, kAcceptor };

std::string new_challenge();
std::string proof_of(const std::string& key, Side side, const Transcript& transcript);
// Takes the same time however much of it is right.
bool is_proof_of(const std::string& key, Side side, const Transcript& transcript,
                 const std::string& proof);

// Safe to use from any thread.
class ClusterKeys {
 public:
  // One key to a line. If the file is not valid, the keys from before stay.
  Status load(const std::filesystem::path& path);

  // The first is proved when dialling, and any is accepted. Empty if the cluster has none.
  std::vector<std::string> all() const;

 private:
  // Guards keys_.
  mutable std::mutex mutex_;
  std::vector<std::string> keys_;
};

struct PeerTrust {
  Subnets allowed;
  ClusterKeys keys;
  // On each loop, in each direction.
  std::size_t most_connections = 4096;

  Status check_allowed(const boost::asio::ip::address& address) const;
};

}  // namespace shuffled
