#include "daemon/transport/network.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "common/posix.h"
#include "daemon/transport/subnets.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;
namespace ip = boost::asio::ip;

std::optional<ip::address> parse_ip(const std::string& text) {
  boost::system::error_code error;
  const ip::address address = ip::make_address(text, error);
  return error ? std::nullopt : std::optional(address);
}

std::string numeric_host(const sockaddr& address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(&address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); entry != end(entry);
       entry.increment(error)) {
    entries.push_back(*entry);
  }
  std::ranges::sort(entries);
  return entries;
}

std::string first_line(const fs::path& path) {
  const std::string text = read_file(path).value_or("");
  return text.substr(0, text.find('\n'));
}

std::string port_name(const fs::path& device, const fs::path& port) {
  return std::format("{}:{}", device.filename().string(), port.filename().string());
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null if the name is not known.
AddressList look_up(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const bool is_known = ::getaddrinfo(name.c_str(), nullptr, &hints, &list) == 0;
  return {is_known ? list : nullptr, ::freeaddrinfo};
}

bool port_serves(const fs::path& port, const std::string& interface, const fs::path& sysfs) {
  if (first_line(port / "link_layer") == "Ethernet") {
    return std::ranges::any_of(entries_of(port / "gid_attrs/ndevs"),
                               [&](const fs::path& gid) { return first_line(gid) == interface; });
  }
  // An IPoIB interface shares its PCI device with the adapter, and numbers its port from 0.
  const fs::path net = sysfs / "class/net" / interface;
  std::error_code missing;
  return fs::equivalent(net / "device", port / "../../device", missing) &&
         std::to_string(std::strtol(first_line(net / "dev_port").c_str(), nullptr, 10) + 1) ==
             port.filename();
}

int prefix_length_of(const sockaddr& mask) {
  const Bytes bytes =
      mask.sa_family == AF_INET
          ? std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in&>(mask).sin_addr, 1))
          : std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in6&>(mask).sin6_addr, 1));
  int length = 0;
  for (const std::byte byte : bytes) length += std::popcount(std::to_integer<unsigned>(byte));
  return length;
}

void add_devices(Binding& binding, const InterfaceAddress& owner) {
  binding.ips.push_back(owner.ip);
  binding.subnets.push_back(std::format("{}/{}", owner.ip, owner.prefix_length));
  if (std::ranges::contains(binding.devices, owner.interface)) return;
  binding.devices.insert(binding.devices.end(), owner.rdma_ports.begin(), owner.rdma_ports.end());
  binding.devices.push_back(owner.interface);
  binding.has_rdma = binding.has_rdma || !owner.rdma_ports.empty();
}

Binding bind_to(const InterfaceAddress& owner, const std::string& address) {
  Binding binding{.address = {address}, .reachable_ip = address, .interface = owner.interface};
  add_devices(binding, owner);
  binding.ips = {address};
  return binding;
}

std::optional<Binding> bind_to_ip(const ip::address& wanted,
                                  const std::vector<InterfaceAddress>& addresses) {
  Binding everywhere{{wanted.to_string()}};
  for (const InterfaceAddress& local : addresses) {
    const ip::address address = ip::make_address(local.ip);
    if (address.is_v4() != wanted.is_v4()) continue;
    // The loopback interface answers for all of 127.0.0.0/8.
    if (address == wanted || (local.is_loopback && wanted.is_loopback())) {
      return bind_to(local, wanted.to_string());
    }
    add_devices(everywhere, local);
    if (everywhere.reachable_ip.empty() ||
        ip::make_address(everywhere.reachable_ip).is_loopback()) {
      everywhere.reachable_ip = local.ip;
      everywhere.interface = local.interface;
    }
  }
  if (!wanted.is_unspecified() || everywhere.devices.empty()) return std::nullopt;
  return everywhere;
}

std::optional<Binding> bind_to_host_name(const std::string& name,
                                         const std::vector<InterfaceAddress>& addresses) {
  const AddressList list = look_up(name);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
      const auto address =
          entry->ai_family == family ? parse_ip(numeric_host(*entry->ai_addr)) : std::nullopt;
      if (auto binding = address ? bind_to_ip(*address, addresses) : std::nullopt) return binding;
    }
  }
  return std::nullopt;
}

Result<std::optional<Binding>> find_binding(const std::string& host,
                                            const std::vector<InterfaceAddress>& addresses) {
  if (const auto address = parse_ip(host)) return bind_to_ip(*address, addresses);
  const bool is_subnet = host.contains('/');
  for (const InterfaceAddress& local : addresses) {
    Result<bool> matches = host == "rdma" ? !local.rdma_ports.empty() : local.interface == host;
    if (is_subnet) {
      matches = Subnets::parse({host}).transform(
          [&](const Subnets& subnet) { return subnet.contains(ip::make_address(local.ip)); });
    }
    SHUFFLED_TRY(matches);
    if (*matches) return bind_to(local, local.ip);
  }
  return is_subnet || host == "rdma" ? std::nullopt : bind_to_host_name(host, addresses);
}

}  // namespace

Result<std::vector<InterfaceAddress>> local_addresses() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return fail_errno(errno, "cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr ||
          entry->ifa_addr->sa_family != family || (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      const std::string address = numeric_host(*entry->ifa_addr);
      if (address.contains('%')) continue;
      // An alias such as "eth0:1" is an address of eth0.
      const std::string_view label = entry->ifa_name;
      const std::string interface(label.substr(0, label.find(':')));
      addresses.emplace_back(interface, address, (entry->ifa_flags & IFF_LOOPBACK) != 0,
                             rdma_ports_of(interface), prefix_length_of(*entry->ifa_netmask));
    }
  }
  return addresses;
}

std::vector<std::string> rdma_ports_of(const std::string& interface, const fs::path& sysfs) {
  std::vector<std::string> ports;
  for (const fs::path& device : entries_of(sysfs / "class/infiniband")) {
    for (const fs::path& port : entries_of(device / "ports")) {
      if (first_line(port / "state").ends_with(" ACTIVE") && port_serves(port, interface, sysfs)) {
        ports.push_back(port_name(device, port));
      }
    }
  }
  return ports;
}

std::vector<RdmaPort> all_rdma_ports(const fs::path& sysfs) {
  std::vector<RdmaPort> ports;
  for (const fs::path& device : entries_of(sysfs / "class/infiniband")) {
    std::string verbs_file;
    for (const fs::path& verbs : entries_of(sysfs / "class/infiniband_verbs")) {
      if (first_line(verbs / "ibdev") == device.filename()) verbs_file = verbs.filename();
    }
    for (const fs::path& port : entries_of(device / "ports")) {
      // Such as "4: ACTIVE".
      const std::string state = first_line(port / "state");
      ports.emplace_back(port_name(device, port), state.substr(state.find(' ') + 1), verbs_file);
    }
  }
  return ports;
}

std::optional<std::string> interface_towards(const std::string& host) {
  const AddressList list = look_up(host);
  if (!list) return std::nullopt;
  const Descriptor socket(::socket(list->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage source{};
  socklen_t size = sizeof source;
  auto* address = reinterpret_cast<sockaddr*>(&source);
  if (::connect(socket.get(), list->ai_addr, list->ai_addrlen) != 0 ||
      ::getsockname(socket.get(), address, &size) != 0) {
    return std::nullopt;
  }
  const auto owner = resolve_listen({numeric_host(*address)});
  return owner ? std::optional(owner->interface) : std::nullopt;
}

Result<Binding> resolve_listen(const HostPort& listen,
                               const std::vector<InterfaceAddress>& addresses) {
  auto found = find_binding(listen.host, addresses);
  SHUFFLED_TRY(found);
  if (std::optional<Binding>& binding = *found) {
    binding->address.port = listen.port;
    return std::move(*binding);
  }
  std::string known;
  for (const InterfaceAddress& local : addresses) {
    known += std::format("{}{} on {}", known.empty() ? "" : ", ", local.ip, local.interface);
  }
  if (listen.host == "rdma") {
    return fail(Code::kFailedPrecondition,
                "no interface with an address has an active RDMA port; this node has {}", known);
  }
  return fail(Code::kFailedPrecondition,
              "'{}' matches no address or interface of this node, which has {}", listen.host,
              known);
}

Result<Binding> resolve_listen(const HostPort& listen) {
  return local_addresses().and_then(
      [&](const auto& addresses) { return resolve_listen(listen, addresses); });
}

}  // namespace shuffled
