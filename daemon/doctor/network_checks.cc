#include <sys/socket.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "common/posix.h"
#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

constexpr std::string_view kListen = "listen";

std::set<std::uint16_t> listening_tcp_ports() {
  std::set<std::uint16_t> ports;
  for (const int socket : open_descriptors()) {
    int listens = 0;
    socklen_t size = sizeof listens;
    asio::ip::tcp::endpoint address;
    socklen_t address_size = address.capacity();
    if (::getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0 &&
        ::getsockname(socket, address.data(), &address_size) == 0 &&
        address.data()->sa_family != AF_UNIX) {
      ports.insert(address.port());
    }
  }
  return ports;
}

Findings check_exposure(const Setup& setup) {
  std::string ports;
  for (const std::uint16_t port : listening_tcp_ports()) {
    ports += std::format("{}{}", ports.empty() ? "" : ", ", port);
  }
  const std::string open = ports.empty() ? "no TCP port is open" : "open TCP ports: " + ports;
  if (!setup.binding) return {ok("ports", open)};
  if (setup.ucx.empty()) return {ok("ports", open), ok("security", "peers need mutual TLS")};
  const bool has_tcp = setup.ucx_setting("SOCKADDR_TLS_PRIORITY") != "rdmacm";
  const bool are_random = has_tcp && setup.ucx_setting("TCP_PORT_RANGE").empty();
  return {
      ok("ports", open + (are_random ? "; UCX picks its own at each start, so behind a "
                                       "firewall set 'ucx.TCP_PORT_RANGE'"
                                     : "")),
      warning("security",
              has_tcp ? "UCX has no authentication: whoever reaches its TCP ports, a local user "
                        "included, can read all data and write into the daemon"
                      : "RDMA has no encryption, so every host on the fabric is trusted",
              "unless you trust all of them, use the 'tls' transport")};
}

std::optional<v1::Finding> wrong_device(const Setup& setup, const Binding& binding,
                                        const Machine& machine) {
  const std::string address =
      std::format("the listen address {} is on {}", binding.reachable_ip, binding.interface);
  for (const InterfaceAddress& other : machine.addresses) {
    if (std::ranges::contains(binding.devices, other.interface)) continue;
    if (!setup.ucx.empty() && !binding.has_rdma && !other.rdma_ports.empty()) {
      return fault(kListen,
                   std::format("{}, which has no RDMA port, so data goes by TCP; {} is on {}",
                               address, other.rdma_ports.front(), other.interface),
                   std::format("set \"listen\" to \"rdma\" or \"{}\"", other.interface));
    }
    if (setup.advertise && setup.advertise->host == other.ip) {
      return fault(
          kListen,
          std::format("{}, but peers are sent to {} on {}", address, other.ip, other.interface),
          std::format("set \"listen\" to \"{}\", or remove 'advertise'", other.interface));
    }
  }
  const auto may_use = std::bind_front(&Setup::may_use, &setup);
  if (!setup.ucx.empty() && std::ranges::none_of(binding.devices, may_use)) {
    return fault(
        kListen,
        std::format("{}, but UCX may use only {}", address, setup.ucx_setting("NET_DEVICES")),
        "remove 'ucx.NET_DEVICES' and UCX_NET_DEVICES, or listen on that device");
  }
  const auto outside = std::ranges::find(machine.addresses, false, &InterfaceAddress::is_loopback);
  if (asio::ip::make_address(binding.reachable_ip).is_loopback() &&
      outside != machine.addresses.end()) {
    return warning(
        kListen, address + ", the loopback device, which other nodes cannot reach",
        std::format("set \"listen\" to another device, such as \"{}\"", outside->interface));
  }
  return std::nullopt;
}

}  // namespace

bool Setup::may_use(const std::string& device) const {
  const std::string named = ucx_setting("NET_DEVICES");
  const bool is_named = std::ranges::any_of(std::views::split(named, ','), [&](const auto& part) {
    const std::string_view name(part);
    return name.substr(name.starts_with('^') ? 1 : 0) == device;
  });
  return named == "all" || is_named != named.starts_with('^');
}

Findings check_listen(const Setup& setup, const Machine& machine) {
  if (!setup.binding) return {ok(kListen, "there is no listen address: it serves this node only")};
  const Binding& binding = *setup.binding;
  if (!resolve_listen(HostPort{binding.reachable_ip}, machine.addresses)) {
    return {fault(kListen,
                  std::format("{} is down, or no longer has the listen address {}",
                              binding.interface, binding.reachable_ip),
                  "bring it back up, or restart the daemon to take its new address")};
  }
  return {wrong_device(setup, binding, machine)
              .value_or(ok(kListen,
                           std::format("{} is on {}", binding.reachable_ip, binding.interface)))};
}

Findings check_network(const Setup& setup) {
  const Machine machine = Machine::current();
  const std::array all{check_rdma(setup, machine), check_memlock(setup),
                       check_listen(setup, machine), check_exposure(setup)};
  return std::ranges::to<Findings>(std::views::join(all));
}

}  // namespace shuffled::doctor
