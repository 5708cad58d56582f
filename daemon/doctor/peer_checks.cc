#include <algorithm>

#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

constexpr std::string_view kPeer = "peer";
constexpr std::size_t kMostKnownPeers = 10;
constexpr std::string_view kCheckItsRdma = "run `shuffle-ctl doctor` on that node";

std::string remedy_for(const Setup& setup, const Error& error) {
  if (!setup.binding) return "set 'listen' on this node";
  if (error.code == Code::kPermissionDenied) {
    return "give both nodes the same 'peers.key_file' or 'tls.authority', and a 'peers.allow' that "
           "covers the other";
  }
  if (error.code == Code::kFailedPrecondition) return "upgrade the older of the two daemons";
  if (error.code == Code::kResourceExhausted) return "raise the limit that is named";
  if (error.message.contains("resolve")) return "check the name, or give its address";
  if (error.message.contains("refused")) {
    return "start the daemon there, and compare the address with its `shuffle-ctl status`";
  }
  return "check that the node is up, that both use the same 'transport', and that firewalls pass "
         "all the ports that `doctor` lists, both ways";
}

std::string by_tcp(const std::string& address) {
  return std::format("peer {} is reached by TCP, though this node has RDMA", address);
}

}  // namespace

Findings check_peer(const Setup& setup, const HostPort& peer, const Result<Transfer>& transfer) {
  Findings findings;
  const auto way_out = setup.binding ? interface_towards(peer.host) : std::nullopt;
  if (setup.binding && way_out && !std::ranges::contains(setup.binding->devices, *way_out)) {
    findings.push_back(finding(
        transfer ? v1::VERDICT_WARNING : v1::VERDICT_FAULT, "listen",
        std::format("the listen address is on {}, but the route to {} leaves by {}",
                    setup.binding->interface, peer.host, *way_out),
        std::format("set \"listen\" to \"{}\", or use the peer's address on the network of {}",
                    *way_out, setup.binding->interface)));
  }
  if (!transfer) {
    findings.push_back(fault(kPeer, "no test transfer got through: " + transfer.error().message,
                             remedy_for(setup, transfer.error())));
    return findings;
  }
  findings.push_back(
      ok(kPeer,
         std::format("{} runs {}, and sent {} intact by {} on {} in {:.1f} ms", peer.to_string(),
                     transfer->version, format_size(transfer->bytes), transfer->route.transport,
                     transfer->route.device, transfer->time.count())));
  if (setup.uses_rdma() && !transfer->route.rdma) {
    findings.push_back(warning(kPeer, by_tcp(peer.to_string()), kCheckItsRdma));
  }
  return findings;
}

Findings check_known_peers(const Setup& setup, const std::vector<PeerStatus>& peers) {
  Findings findings;
  for (const PeerStatus& peer : peers) {
    const std::string& address = peer.location.address;
    if (!peer.last_error.empty()) {
      findings.push_back(warning(kPeer,
                                 std::format("peer {} was lost: {}", address, peer.last_error),
                                 "give its address to `shuffle-ctl doctor`, to try it now"));
    } else if (peer.connections > 0 && setup.uses_rdma() && !peer.route.rdma) {
      findings.push_back(warning(kPeer, by_tcp(address), kCheckItsRdma));
    }
  }
  if (const std::size_t count = findings.size(); count > kMostKnownPeers) {
    findings.resize(kMostKnownPeers);
    findings.push_back(warning(kPeer, std::format("and {} more", count - kMostKnownPeers),
                               "`shuffle-ctl peers` lists them"));
  }
  return findings;
}

}  // namespace shuffled::doctor
