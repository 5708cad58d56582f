#include "daemon/transport/network.h"

#include <absl/strings/str_join.h>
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

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null if the name is not known.
AddressList look_up(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const bool is_known = ::getaddrinfo(name.c_str(), nullptr, &hints, &list) == 0;
  return {is_known ? list : nullptr, ::freeaddrinfo};
}

const RdmaPort::Use* use_by(const InterfaceAddress& address, const RdmaPort& port) {
  const auto found = std::ranges::find_if(port.uses, [&](const RdmaPort::Use& use) {
    return use.interface == address.interface && (use.ip.empty() || use.ip == address.ip);
  });
  return found == port.uses.end() ? nullptr : &*found;
}

// An EFA device has no interface, and goes with any.
bool has_rdma(const InterfaceAddress& address, const Machine& machine) {
  return std::ranges::any_of(machine.rdma_ports, [&](const RdmaPort& port) {
    const bool is_efa = port.fabric == RdmaPort::Fabric::kEfa && port.is_active();
    return is_efa ? !address.is_loopback : use_by(address, port) != nullptr;
  });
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

void add_interface(Binding& binding, const InterfaceAddress& owner) {
  binding.subnets.push_back(std::format("{}/{}", owner.ip, owner.prefix_length));
  binding.interfaces.push_back(owner.interface);
}

Binding bind_to(const InterfaceAddress& owner, const std::string& address) {
  Binding binding{.address = {address}, .reachable_ip = address, .interface = owner.interface};
  add_interface(binding, owner);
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
    add_interface(everywhere, local);
    if (everywhere.reachable_ip.empty() ||
        ip::make_address(everywhere.reachable_ip).is_loopback()) {
      everywhere.reachable_ip = local.ip;
      everywhere.interface = local.interface;
    }
  }
  if (!wanted.is_unspecified() || everywhere.interfaces.empty()) return std::nullopt;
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

Result<std::optional<Binding>> find_binding(const std::string& host, const Machine& machine) {
  const std::vector<InterfaceAddress>& addresses = machine.addresses;
  if (const auto address = parse_ip(host)) return bind_to_ip(*address, addresses);
  const bool is_subnet = host.contains('/');
  for (const InterfaceAddress& local : addresses) {
    Result<bool> matches = host == "rdma" ? has_rdma(local, machine) : local.interface == host;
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

Machine Machine::current(bool with_uses) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return {};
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
                             prefix_length_of(*entry->ifa_netmask));
    }
  }
  return {std::move(addresses), all_rdma_ports(with_uses)};
}

std::pair<const RdmaPort::Use*, const InterfaceAddress*> Machine::use_of(
    const RdmaPort& port, const std::string& preferred_ip) const {
  std::pair<const RdmaPort::Use*, const InterfaceAddress*> best;
  for (const InterfaceAddress& address : addresses) {
    const RdmaPort::Use* use = use_by(address, port);
    if (use != nullptr && (best.first == nullptr || address.ip == preferred_ip))
      best = {use, &address};
  }
  return best;
}

bool Binding::is_loopback() const { return ip::make_address(address.host).is_loopback(); }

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

Result<Binding> resolve_listen(const HostPort& listen, const Machine& machine) {
  auto found = find_binding(listen.host, machine);
  SHUFFLED_TRY(found);
  if (std::optional<Binding>& binding = *found) {
    binding->address.port = listen.port;
    return std::move(*binding);
  }
  const std::string known =
      absl::StrJoin(machine.addresses, ", ", [](std::string* text, const InterfaceAddress& local) {
        *text += std::format("{} on {}", local.ip, local.interface);
      });
  if (listen.host == "rdma") {
    return fail(Code::kFailedPrecondition,
                "no interface with an address has an active RDMA port; this node has {}", known);
  }
  return fail(Code::kFailedPrecondition,
              "'{}' matches no address or interface of this node, which has {}", listen.host,
              known);
}

}  // namespace shuffled
