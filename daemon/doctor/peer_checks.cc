#include <algorithm>

#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

constexpr std::string_view kPeer = "peer";
constexpr std::size_t kMostKnownPeers = 10;
constexpr std::string_view kMendTrust =
    "give both nodes the same cluster key or 'tls.authority', and a 'peers.allow' that covers the "
    "other";
constexpr std::string_view kMendRdma =
    "run `shuffle-ctl doctor` on both nodes, and check that the switches pass RDMA between them; "
    "it is tried again without a restart";

std::string remedy_for(const Setup& setup, const Error& error) {
  if (!setup.binding) return "set 'listen' on this node";
  if (error.code == Code::kPermissionDenied) return std::string(kMendTrust);
  if (error.message.contains("RDMA")) return std::string(kMendRdma);
  if (error.code == Code::kFailedPrecondition) return "upgrade the older of the two daemons";
  if (error.code == Code::kResourceExhausted) return "raise the limit that is named";
  if (error.message.contains("resolve")) return "check the name, or give its address";
  if (error.message.contains("refused")) {
    return "start the daemon there, and compare the address with its `shuffle-ctl status`";
  }
  return "check that the node is up and runs this release, and that firewalls pass its listen port";
}

v1::Finding without_rdma(const std::string& address, const std::string& problem) {
  return warning(kPeer, std::format("peer {} is not reached by RDMA on {}", address, problem),
                 kMendRdma);
}

}  // namespace

Findings check_peer(const Setup& setup, const HostPort& peer, const Result<Transfer>& transfer) {
  Findings findings;
  const auto way_out = setup.binding ? interface_towards(peer.host) : std::nullopt;
  if (setup.binding && way_out && !std::ranges::contains(setup.binding->interfaces, *way_out)) {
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
  if (!transfer->rdma_problem.empty()) {
    findings.push_back(without_rdma(peer.to_string(), transfer->rdma_problem));
  }
  return findings;
}

Findings check_known_peers(const PeerTable& table) {
  Findings findings;
  if (const std::string refusal = table.recent_refusal(); !refusal.empty()) {
    findings.push_back(warning(kPeer, "this daemon lately " + refusal, kMendTrust));
  }
  for (const PeerStatus& peer : table.snapshot()) {
    const std::string& address = peer.location.address;
    if (!peer.last_error.empty()) {
      findings.push_back(warning(kPeer,
                                 std::format("peer {} was lost: {}", address, peer.last_error),
                                 "give its address to `shuffle-ctl doctor`, to try it now"));
    } else if (peer.connections > 0 && !peer.rdma_problems.empty()) {
      findings.push_back(without_rdma(address, peer.rdma_problem()));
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
