#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "daemon/base/log.h"
#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

constexpr std::string_view kRdma = "rdma";

const InterfaceAddress* owner_of(const RdmaPort& port, const Machine& machine) {
  const auto found = std::ranges::find_if(machine.addresses, [&](const InterfaceAddress& address) {
    return std::ranges::contains(address.rdma_ports, port.name);
  });
  return found == machine.addresses.end() ? nullptr : &*found;
}

// What is wrong with the port itself, whatever the daemon's settings.
std::optional<v1::Finding> defect_of(const RdmaPort& port, const Machine& machine) {
  const auto defect = [&](std::string_view what, std::string_view remedy) {
    return fault(kRdma, std::format("RDMA port {} {}", port.name, what), remedy);
  };
  if (port.state != "ACTIVE") {
    return defect(
        std::format("is {}, not ACTIVE", port.state),
        "check its cable and its interface's link; InfiniBand also needs a subnet manager");
  }
  if (port.verbs_file.empty()) return defect("has no verbs device", "run `modprobe ib_uverbs`");
  if (const auto opened = open_file(machine.device_files / port.verbs_file, O_RDWR); !opened) {
    return defect("cannot be used: " + opened.error().message,
                  "let the daemon's user open it: mode 0666, DeviceAllow= in the unit, or "
                  "rdma.enabled in the chart");
  }
  if (owner_of(port, machine) == nullptr) {
    return defect("has no interface with an IP address",
                  "give its interface an address; InfiniBand needs `modprobe ib_ipoib` for one");
  }
  return std::nullopt;
}

v1::Finding check_sound_port(const Setup& setup, const RdmaPort& port,
                             const InterfaceAddress& owner) {
  const std::string name = std::format("RDMA port {} on {}", port.name, owner.interface);
  if (!setup.binding) {
    return warning(kRdma, name + " is unused, since the daemon has no listen address",
                   "set \"listen\": \"rdma\" to serve other nodes");
  }
  if (setup.ucx.empty()) return ok(kRdma, name + " is unused, since the transport is TLS");
  if (setup.may_use(port.name) && setup.ucx_setting("TLS") != "tcp") {
    return ok(kRdma, name + " is in use");
  }
  if (!std::ranges::contains(setup.binding->devices, owner.interface)) {
    return ok(kRdma, name + " works, but does not own the listen address");
  }
  if (!std::ranges::contains(setup.binding->devices, port.name)) {
    return fault(kRdma, name + " came up after the daemon started", "restart the daemon");
  }
  return warning(kRdma,
                 std::format("{} is left out by UCX's TLS={} and NET_DEVICES={}", name,
                             setup.ucx_setting("TLS"), setup.ucx_setting("NET_DEVICES")),
                 "remove those from the 'ucx' settings, and UCX_ variables from the environment");
}

// The kernel is asked, since a capability counts only in the first user namespace. No page is used.
bool can_lock(std::size_t size) {
  void* memory =
      ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return false;
  const bool is_locked = ::mlock2(memory, size, MLOCK_ONFAULT) == 0;
  ::munmap(memory, size);
  return is_locked;
}

}  // namespace

Machine Machine::current() {
  return {local_addresses().value_or(std::vector<InterfaceAddress>()), all_rdma_ports()};
}

Findings check_rdma(const Setup& setup, const Machine& machine) {
  if (machine.rdma_ports.empty()) {
    return {ok(kRdma, "this node has no RDMA device, so peers are reached by TCP")};
  }
  Findings findings;
  for (const RdmaPort& port : machine.rdma_ports) {
    std::optional<v1::Finding> defect = defect_of(port, machine);
    // An adapter's second port is often left without a cable.
    const bool is_spare = setup.ucx.empty() || (setup.uses_rdma() && !setup.may_use(port.name));
    if (defect && is_spare) defect->set_verdict(v1::VERDICT_WARNING);
    findings.push_back(defect ? *defect : check_sound_port(setup, port, *owner_of(port, machine)));
  }
  return findings;
}

Findings check_memlock(const Setup& setup) {
  constexpr std::string_view kMemlock = "memlock";
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {ok(kMemlock, "there is no memlock limit")};
  const std::string it_is = std::format("the memlock limit is {}", format_size(limit.rlim_cur));
  if (limit.rlim_cur >= setup.memory) return {ok(kMemlock, it_is + ", which covers the budget")};
  if (can_lock(limit.rlim_cur + kMiB)) {
    return {ok(kMemlock, it_is + ", but CAP_IPC_LOCK lifts it for this daemon")};
  }
  return {finding(
      setup.uses_rdma() ? v1::VERDICT_FAULT : v1::VERDICT_WARNING, kMemlock,
      std::format("{}, and RDMA pins up to the memory budget of {}{}", it_is,
                  format_size(setup.memory), setup.uses_rdma() ? "" : "; TCP is not affected"),
      "set LimitMEMLOCK=infinity in the unit, `ulimit -l unlimited` in a shell, or the "
      "IPC_LOCK capability in a container, and restart")};
}

void warn_of_unusable_rdma(const Setup& setup) {
  const Machine machine = Machine::current();
  if (machine.rdma_ports.empty()) return;
  for (const Findings& findings : {check_rdma(setup, machine), check_listen(setup, machine),
                                   setup.uses_rdma() ? check_memlock(setup) : Findings()}) {
    for (const v1::Finding& found : findings) {
      if (found.verdict() != v1::VERDICT_OK) log::warning("{}; {}", found.detail(), found.remedy());
    }
  }
}

}  // namespace shuffled::doctor
