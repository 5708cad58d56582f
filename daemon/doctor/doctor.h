// The checks behind `shuffle-ctl doctor`. They run in the daemon, whose user, limits and mounts are
// the ones that count. They may block.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/text.h"
#include "daemon/peer/peer_table.h"
#include "daemon/store/data_directories.h"
#include "daemon/transport/network.h"
#include "daemon/transport/transport_kind.h"
#include "daemon/transport/ucx_settings.h"
#include "shuffled/v1/node.pb.h"

namespace shuffled::doctor {

using Findings = std::vector<v1::Finding>;

// How the daemon was started.
struct Setup {
  std::filesystem::path socket;
  std::size_t memory = 0;
  // None if it serves its own node only.
  std::optional<Binding> binding;
  std::optional<HostPort> advertise;
  TransportKind transport = TransportKind::kUcx;
  // Empty under certificates.
  std::filesystem::path key_file;
  UcxSettings ucx;

  // What is kept to loopback stays off the fabric too.
  bool wants_rdma() const {
    return binding && !binding->is_loopback() &&
           (transport == TransportKind::kUcx || transport == TransportKind::kRdma);
  }
};

// From Rails::problems().
using RailProblems = std::map<std::string, std::string>;

Findings check_rdma(const Setup& setup, const Machine& machine, const RailProblems& rails);
Findings check_memlock(const Setup& setup, bool uses_rdma);
Findings check_listen(const Setup& setup, const Machine& machine);
// The three above, the open ports, and what they expose.
Findings check_network(const Setup& setup, const RailProblems& rails);
// Logs what keeps the daemon from using the machine's RDMA devices.
void warn_of_unusable_rdma(const Setup& setup, const RailProblems& rails);

Findings check_directory(const DataDirectory& directory);
Findings check_socket(const std::filesystem::path& socket);

struct Transfer {
  std::size_t bytes = 0;
  std::chrono::duration<double, std::milli> time{};
  std::string version;
  Route route;
  std::string rdma_problem;
};

Findings check_peer(const Setup& setup, const HostPort& peer, const Result<Transfer>& transfer);
Findings check_known_peers(const PeerTable& table);

inline v1::Finding finding(v1::Verdict verdict, std::string_view check, std::string_view detail,
                           std::string_view remedy) {
  v1::Finding made;
  made.set_check(check);
  made.set_verdict(verdict);
  made.set_detail(printable(detail));
  made.set_remedy(printable(remedy));
  return made;
}

inline v1::Finding ok(std::string_view check, std::string_view detail) {
  return finding(v1::VERDICT_OK, check, detail, "");
}

inline v1::Finding warning(std::string_view check, std::string_view detail,
                           std::string_view remedy) {
  return finding(v1::VERDICT_WARNING, check, detail, remedy);
}

inline v1::Finding fault(std::string_view check, std::string_view detail, std::string_view remedy) {
  return finding(v1::VERDICT_FAULT, check, detail, remedy);
}

}  // namespace shuffled::doctor
