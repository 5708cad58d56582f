#include "daemon/lease/environment.h"

#include <algorithm>
#include <ranges>

namespace shuffled::lease {
namespace {

using Gpus = std::vector<const Device*>;

std::vector<std::string> entries_of(std::string_view list) {
  std::vector<std::string> entries;
  for (const auto part : std::views::split(list, ',')) {
    std::string& entry = entries.emplace_back(part.begin(), part.end());
    std::erase(entry, ' ');
  }
  return entries;
}

// CUDA takes any unique start of a UUID.
const Device* named(const Gpus& gpus, const std::string& entry) {
  const Device* by_prefix = nullptr;
  std::size_t prefixes = 0;
  for (const Device* gpu : gpus) {
    if (gpu->is_named(entry)) return gpu;
    if (entry.size() > 4 && gpu->uuid.starts_with(entry) && ++prefixes == 1) by_prefix = gpu;
  }
  return prefixes == 1 ? by_prefix : nullptr;
}

const Device* at_position(const Gpus& gpus, const std::string& entry) {
  for (std::size_t position = 0; position < gpus.size(); ++position) {
    if (entry == std::to_string(position)) return gpus[position];
  }
  return nullptr;
}

bool is_number(const std::string& entry) {
  return !entry.empty() && entry.find_first_not_of("0123456789") == std::string::npos;
}

// The list from a container runtime or from Slurm, which number GPUs as the host does.
std::optional<std::string> scheduler_list(const Environment& caller) {
  for (const char* name : {"NVIDIA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}) {
    const auto found = caller.find(name);
    // The last two mean that the devices were passed in some other way.
    if (found != caller.end() && found->second != "all" && found->second != "void" &&
        !found->second.starts_with('/')) {
      return found->second;
    }
  }
  return std::nullopt;
}

void append(Environment& variables, const std::string& name, const std::string& entry) {
  if (entry.empty()) return;
  std::string& list = variables[name];
  if (std::ranges::contains(entries_of(list), entry)) return;
  list += (list.empty() ? "" : ",") + entry;
}

// Some frameworks take only numbers, so a UUID is used only where a number could mislead.
std::string name_for_cuda(const Device& gpu, const VisibleGpus& visible,
                          std::span<const Device> devices) {
  if (gpu.uuid.empty()) return gpu.id;
  const bool numbers_hold =
      !visible.may_be_renumbered && std::ranges::all_of(devices, [](const Device& other) {
        return other.resource != kGpu || (other.index && other.withheld.empty());
      });
  return numbers_hold && gpu.index ? std::to_string(*gpu.index) : gpu.uuid;
}

void add_nic(Environment& variables, const Device& nic) {
  append(variables, "UCX_NET_DEVICES", nic.rdma_port.empty() ? nic.interface : nic.rdma_port);
  append(variables, "NCCL_IB_HCA", nic.rdma_port);
  append(variables, "NCCL_SOCKET_IFNAME", nic.interface);
  append(variables, "GLOO_SOCKET_IFNAME", nic.interface);
}

}  // namespace

VisibleGpus visible_gpus(const Environment& caller, std::span<const Device> devices) {
  VisibleGpus visible;
  for (const Device& device : devices) {
    if (device.resource == kGpu) visible.gpus.push_back(&device);
  }
  if (const auto list = scheduler_list(caller)) {
    Gpus given;
    for (const std::string& entry : entries_of(*list)) given.push_back(named(visible.gpus, entry));
    std::erase_if(visible.gpus,
                  [&](const Device* gpu) { return !std::ranges::contains(given, gpu); });
    visible.is_confined = visible.may_be_renumbered = true;
  }
  const auto chosen = caller.find("CUDA_VISIBLE_DEVICES");
  if (chosen == caller.end()) return visible;

  const std::vector<std::string> entries = entries_of(chosen->second);
  // A container always counts from 0. Slurm does only if it hides the other GPUs, and then the
  // numbers are not those of the job's own.
  const bool counts_from_zero =
      visible.may_be_renumbered && (caller.contains("NVIDIA_VISIBLE_DEVICES") ||
                                    !std::ranges::all_of(entries, [&](const auto& entry) {
                                      return named(visible.gpus, entry);
                                    }));
  Gpus listed;
  for (const std::string& entry : entries) {
    const Device* gpu = counts_from_zero && is_number(entry) ? at_position(visible.gpus, entry)
                                                             : named(visible.gpus, entry);
    // As in CUDA, an entry that names nothing ends the list.
    if (gpu == nullptr || std::ranges::contains(listed, gpu)) break;
    listed.push_back(gpu);
  }
  visible.gpus = std::move(listed);
  visible.is_confined = true;
  return visible;
}

Environment environment_for(const Lease& lease, const VisibleGpus& visible,
                            std::span<const Device> devices) {
  Environment variables{{"SHUFFLED_LEASE", lease.id}};
  if (std::ranges::contains(lease.wants, kGpu, &Want::resource)) {
    variables["CUDA_VISIBLE_DEVICES"] = "";
    variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  const bool wants_nic = std::ranges::contains(lease.wants, kNic, &Want::resource);
  for (const Claim& claim : lease.claims) {
    const Device* device = find_device(devices, claim.resource, claim.device);
    if (claim.resource == kGpu) {
      append(variables, "CUDA_VISIBLE_DEVICES",
             device != nullptr ? name_for_cuda(*device, visible, devices) : claim.device);
    }
    if (device == nullptr) continue;
    const Device* nic = claim.resource == kNic                 ? device
                        : claim.resource == kGpu && !wants_nic ? nearest_nic(*device, devices)
                                                               : nullptr;
    if (nic != nullptr) add_nic(variables, *nic);
  }
  // Without the sign, NCCL takes mlx5_1 for mlx5_10 too.
  if (variables.contains("NCCL_IB_HCA")) variables["NCCL_IB_HCA"].insert(0, "=");
  return variables;
}

}  // namespace shuffled::lease
