#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "daemon/base/log.h"
#include "daemon/doctor/doctor.h"

namespace shuffled::doctor {
namespace {

constexpr std::string_view kRdma = "rdma";

// What is wrong with the port itself, whatever the daemon's settings.
std::optional<v1::Finding> defect_of(const RdmaPort& port, const Machine& machine) {
  const auto defect = [&](std::string_view what, std::string_view remedy) {
    return fault(kRdma, std::format("RDMA port {} {}", port.name, what), remedy);
  };
  if (!port.is_active()) {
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
  if (port.fabric == RdmaPort::Fabric::kRoce && machine.use_of(port, "").first == nullptr) {
    return defect("has no interface with an IP address", "give its interface an address");
  }
  return std::nullopt;
}

v1::Finding check_sound_port(const Setup& setup, const RdmaPort& port, const Machine& machine,
                             const RailProblems& rails) {
  const auto* owner = machine.use_of(port, setup.binding ? setup.binding->reachable_ip : "").second;
  const std::string name =
      std::format("RDMA port {}{}", port.name, owner != nullptr ? " on " + owner->interface : "");
  if (!setup.binding || setup.binding->is_loopback()) {
    return warning(kRdma, name + " is unused, since the daemon does not listen for other nodes",
                   "set \"listen\": \"rdma\" to serve them");
  }
  if (!setup.wants_rdma()) return ok(kRdma, name + " is unused, as 'transport' says");
  if (!may_use_port(setup.ucx, port.name)) {
    const std::string why =
        name + " is left out by UCX's NET_DEVICES=" + setup.ucx.at("NET_DEVICES");
    return rails.empty()
               ? warning(kRdma, why, "remove 'ucx.NET_DEVICES', and UCX_NET_DEVICES if it is set")
               : ok(kRdma, why);
  }
  const auto rail = rails.find(port.name);
  if (rail == rails.end()) return warning(kRdma, name + " has just come up", "check again");
  if (rail->second.empty()) return ok(kRdma, name + " is in use");
  return fault(kRdma, name + " is not in use: " + rail->second,
               "look for UCX's own words in the log; the daemon tries it again every 30 seconds");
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

Findings check_rdma(const Setup& setup, const Machine& machine, const RailProblems& rails) {
  if (machine.rdma_ports.empty() && setup.transport == TransportKind::kRdma) {
    return {fault(kRdma, "'transport' is \"rdma\", but this node has no RDMA device yet",
                  "load its driver, or remove that setting")};
  }
  if (machine.rdma_ports.empty()) {
    return {ok(kRdma, "this node has no RDMA device, so peers are reached by TCP")};
  }
  Findings findings;
  for (const RdmaPort& port : machine.rdma_ports) {
    std::optional<v1::Finding> defect = defect_of(port, machine);
    // An adapter's second port is often left without a cable.
    if (defect && (!setup.wants_rdma() || !rails.empty())) defect->set_verdict(v1::VERDICT_WARNING);
    findings.push_back(defect ? *defect : check_sound_port(setup, port, machine, rails));
  }
  return findings;
}

Findings check_memlock(const Setup& setup, bool uses_rdma) {
  constexpr std::string_view kMemlock = "memlock";
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {ok(kMemlock, "there is no memlock limit")};
  const std::string it_is = std::format("the memlock limit is {}", format_size(limit.rlim_cur));
  if (limit.rlim_cur >= setup.memory) return {ok(kMemlock, it_is + ", which covers the budget")};
  if (can_lock(limit.rlim_cur + kMiB)) {
    return {ok(kMemlock, it_is + ", but CAP_IPC_LOCK lifts it for this daemon")};
  }
  return {finding(uses_rdma ? v1::VERDICT_FAULT : v1::VERDICT_WARNING, kMemlock,
                  std::format("{}, and RDMA pins up to the memory budget of {}{}", it_is,
                              format_size(setup.memory), uses_rdma ? "" : "; TCP is not affected"),
                  "set LimitMEMLOCK=infinity in the unit, `ulimit -l unlimited` in a shell, or the "
                  "IPC_LOCK capability in a container, and restart")};
}

void warn_of_unusable_rdma(const Setup& setup, const RailProblems& rails) {
  const Machine machine = Machine::current();
  if (machine.rdma_ports.empty() && setup.transport != TransportKind::kRdma) return;
  for (const Findings& findings : {check_rdma(setup, machine, rails), check_listen(setup, machine),
                                   rails.empty() ? Findings() : check_memlock(setup, true)}) {
    for (const v1::Finding& found : findings) {
      if (found.verdict() != v1::VERDICT_OK) log::warning("{}; {}", found.detail(), found.remedy());
    }
  }
}

}  // namespace shuffled::doctor
