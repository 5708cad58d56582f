#include <absl/strings/str_join.h>
#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <ranges>
#include <set>

#include "common/posix.h"
#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

namespace asio = boost::asio;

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
  const std::string ports = absl::StrJoin(listening_tcp_ports(), ", ");
  const std::string open = ports.empty() ? "no TCP port is open" : "open TCP ports: " + ports;
  if (!setup.binding) return {ok("ports", open)};
  return {ok("ports", open),
          ok("security",
             std::format("peers must prove {}; batches are {}",
                         setup.key_file.empty() ? "a certificate"
                                                : "the cluster key in " + setup.key_file.string(),
                         setup.transport == TransportKind::kTls
                             ? "encrypted"
                             : "not encrypted, so the wire and any RDMA fabric are trusted"))};
}

std::optional<v1::Finding> wrong_device(const Setup& setup, const Binding& binding,
                                        const Machine& machine) {
  const std::string address =
      std::format("the listen address {} is on {}", binding.reachable_ip, binding.interface);
  for (const InterfaceAddress& other : machine.addresses) {
    if (std::ranges::contains(binding.interfaces, other.interface)) continue;
    if (setup.advertise && setup.advertise->host == other.ip) {
      return fault(
          kListen,
          std::format("{}, but peers are sent to {} on {}", address, other.ip, other.interface),
          std::format("set \"listen\" to \"{}\", or remove 'advertise'", other.interface));
    }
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

Findings check_listen(const Setup& setup, const Machine& machine) {
  if (!setup.binding) return {ok(kListen, "there is no listen address: it serves this node only")};
  const Binding& binding = *setup.binding;
  if (!resolve_listen(HostPort{binding.reachable_ip}, machine)) {
    return {fault(kListen,
                  std::format("{} is down, or no longer has the listen address {}",
                              binding.interface, binding.reachable_ip),
                  "bring it back up, or restart the daemon to take its new address")};
  }
  return {wrong_device(setup, binding, machine)
              .value_or(ok(kListen,
                           std::format("{} is on {}", binding.reachable_ip, binding.interface)))};
}

Findings check_network(const Setup& setup, const RailProblems& rails) {
  const Machine machine = Machine::current();
  const std::array all{check_rdma(setup, machine, rails), check_memlock(setup, !rails.empty()),
                       check_listen(setup, machine), check_exposure(setup)};
  return std::ranges::to<Findings>(std::views::join(all));
}

}  // namespace shuffled::doctor
