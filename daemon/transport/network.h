// Turns the listen setting, which a whole fleet can share, into this node's address.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "daemon/transport/address.h"
#include "daemon/transport/rdma_ports.h"

namespace shuffled {

// One address of a network interface that is up.
struct InterfaceAddress {
  std::string interface;
  std::string ip;
  bool is_loopback = false;
  int prefix_length = 0;

  bool operator==(const InterfaceAddress&) const = default;
};

struct Machine {
  // IPv4 first. Link-local IPv6 addresses are left out.
  std::vector<InterfaceAddress> addresses;
  std::vector<RdmaPort> rdma_ports;
  std::filesystem::path device_files = "/dev/infiniband";

  static Machine current(bool with_uses = true);
  bool operator==(const Machine&) const = default;
  // The port's use by `preferred_ip`, or else by the first address that has one. Null if none has.
  std::pair<const RdmaPort::Use*, const InterfaceAddress*> use_of(
      const RdmaPort& port, const std::string& preferred_ip) const;
};

struct Binding {
  // Numeric.
  HostPort address;
  // What to advertise unless told otherwise. It differs from the address for a wildcard.
  std::string reachable_ip;
  // The owner of `reachable_ip`.
  std::string interface;
  // The interfaces that it listens on, and their subnets.
  std::vector<std::string> interfaces;
  std::vector<std::string> subnets;

  bool is_loopback() const;
};

// The interface whose address the kernel would send from. Nothing is sent to the host.
std::optional<std::string> interface_towards(const std::string& host);

// The host may be an address, a host name, an interface, a subnet, or "rdma".
Result<Binding> resolve_listen(const HostPort& listen, const Machine& machine = Machine::current());

}  // namespace shuffled
