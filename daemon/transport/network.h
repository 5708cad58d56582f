// Turns the listen setting, which a whole fleet can share, into this node's address and devices.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "daemon/transport/address.h"

namespace shuffled {

// One address of a network interface that is up.
struct InterfaceAddress {
  std::string interface;
  std::string ip;
  bool is_loopback = false;
  // The active RDMA ports behind the interface, such as "mlx5_0:1".
  std::vector<std::string> rdma_ports;
  int prefix_length = 0;
};

struct Binding {
  // Numeric.
  HostPort address;
  // What to advertise unless told otherwise. It differs from the address for a wildcard.
  std::string reachable_ip;
  // The interfaces and RDMA ports that own the address.
  std::vector<std::string> devices;
  bool has_rdma = false;
  // The owner of `reachable_ip`.
  std::string interface;
  // The addresses that it listens on, and their subnets.
  std::vector<std::string> ips;
  std::vector<std::string> subnets;
};

// IPv4 first. Link-local IPv6 addresses are left out.
Result<std::vector<InterfaceAddress>> local_addresses();

std::vector<std::string> rdma_ports_of(const std::string& interface,
                                       const std::filesystem::path& sysfs = "/sys");

struct RdmaPort {
  std::string name;
  // "ACTIVE", "DOWN", "INIT" and so on.
  std::string state;
  // Its device's name in /dev/infiniband, or empty.
  std::string verbs_file;
};

std::vector<RdmaPort> all_rdma_ports(const std::filesystem::path& sysfs = "/sys");

// The interface whose address the kernel would send from. Nothing is sent to the host.
std::optional<std::string> interface_towards(const std::string& host);

// The host may be an address, a host name, an interface, a subnet, or "rdma".
Result<Binding> resolve_listen(const HostPort& listen,
                               const std::vector<InterfaceAddress>& addresses);
Result<Binding> resolve_listen(const HostPort& listen);

}  // namespace shuffled
