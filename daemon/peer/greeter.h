// The accepting side of one connection's handshake.
#pragma once

#include <set>
#include <string>

#include "daemon/peer/frames.h"
#include "daemon/peer/trust.h"

namespace shuffled {

// This daemon, as peers know it.
struct PeerIdentity {
  Location location;
  // Every "IP:PORT" that a peer may have dialled.
  std::set<std::string> endpoints;
  std::uint16_t direct_port = 0;
  std::vector<std::string> former_ids_in_use;
};

class Greeter {
 public:
  Greeter(const PeerTrust& trust, boost::asio::ip::address from)
      : trust_(trust), from_(std::move(from)) {}

  // Returns the reply to a Hello or a Proof, and refuses anything else.
  Result<wire::Frame> answer(const wire::Frame& request, const PeerIdentity& self);

  // Null until the peer is believed.
  const wire::Hello* peer() const { return is_believed_ ? &hello_ : nullptr; }
  const boost::asio::ip::address& from() const { return from_; }

 private:
  Result<wire::Frame> answer_hello(const wire::Hello& hello, const PeerIdentity& self);
  Result<wire::Frame> answer_proof(const wire::Proof& proof, const PeerIdentity& self);

  const PeerTrust& trust_;
  boost::asio::ip::address from_;
  wire::Hello hello_;
  // Good for one proof.
  std::string challenge_;
  bool is_believed_ = false;
};

}  // namespace shuffled
