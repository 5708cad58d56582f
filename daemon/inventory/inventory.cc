#include "daemon/inventory/inventory.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "daemon/base/log.h"

namespace shuffled::inventory {
namespace {

using lease::Device;

// It keeps its declared id, and takes all else from the device that was found by that name.
Device declared_device(const std::string& resource, const std::string& id, std::size_t position,
                       const std::vector<Device>& found) {
  if (const Device* known = lease::find_device(found, resource, id)) {
    Device device = *known;
    device.id = id;
    return device;
  }
  Device device{.resource = resource, .id = id, .index = position, .description = "declared"};
  if (resource == lease::kNic) (id.contains(':') ? device.rdma_port : device.interface) = id;
  if (std::uint32_t index = 0; resource == lease::kGpu && absl::SimpleAtoi(id, &index)) {
    device.index = index;
  }
  return device;
}

bool are_one(const Device& one, const Device& other) {
  return one.resource == other.resource && (one.is_named(other.id) || other.is_named(one.id));
}

}  // namespace

Inventory::Inventory(Options options, Topology topology)
    : options_(std::move(options)), topology_(std::move(topology)) {}

std::vector<Device> Inventory::scan() {
  std::vector<Device> found = find_gpus();
  std::ranges::move(find_nics(), std::back_inserter(found));

  std::vector<Device> devices;
  std::ranges::copy_if(found, std::back_inserter(devices), [&](const Device& device) {
    return !options_.declared.contains(device.resource);
  });
  for (const auto& [resource, ids] : options_.declared) {
    for (std::size_t position = 0; position < ids.size(); ++position) {
      Device device = declared_device(resource, ids[position], position, found);
      // An index and a UUID may be two names for one GPU.
      if (std::ranges::none_of(devices, std::bind_front(are_one, std::cref(device)))) {
        devices.push_back(std::move(device));
      }
    }
  }
  std::ranges::stable_sort(devices, {}, &Device::resource);
  for (const auto& [name, count] : options_.permits) {
    devices.push_back({.resource = name,
                       .id = name,
                       .description = "permits",
                       .is_permits = true,
                       .capacity = count == 0 ? lease::kUnlimited : count * lease::kWhole});
  }
  log_changes(devices);
  return last_ = devices;
}

void Inventory::watch(std::function<void(std::vector<Device>)> report) {
  watcher_.emplace("inventory", options_.interval, [this, report = std::move(report)] {
    const std::vector<Device> before = last_;
    if (scan() != before) report(last_);
  });
}

std::vector<Device> Inventory::find_gpus() {
  // Tried each time, since the driver may be loaded after the daemon.
  if (!nvml_ && !options_.nvml_library.empty()) {
    auto loaded = Nvml::load(options_.nvml_library, options_.quarantine);
    if (loaded) {
      nvml_ = std::move(*loaded);
    } else if (std::exchange(nvml_problem_, loaded.error().message) != loaded.error().message) {
      const bool has_gpus = topology_.is_this_machine && !topology_.gpus.empty();
      log::write(has_gpus ? log::Level::kWarning : log::Level::kDebug,
                 "cannot look for GPUs: " + nvml_problem_);
    }
  }
  if (nvml_) return nvml_->scan(topology_.places);
  return topology_.is_this_machine ? std::vector<Device>() : topology_.gpus;
}

std::vector<Device> Inventory::find_nics() const {
  std::vector<Device> nics = topology_.nics;
  for (std::size_t position = 0; position < nics.size(); ++position) {
    nics[position].index = position;
    if (topology_.is_this_machine) nics[position].withheld = link_problem(nics[position]);
  }
  return nics;
}

void Inventory::log_changes(const std::vector<Device>& devices) const {
  for (const Device& device : devices) {
    const Device* before = lease::find_device(last_, device.resource, device.id);
    if (device.withheld == (before != nullptr ? before->withheld : "")) continue;
    if (device.withheld.empty()) {
      log::info("{} {} has recovered", device.resource, device.id);
    } else {
      // Most machines have ports that were never plugged in.
      const bool is_news = before != nullptr || device.resource == lease::kGpu;
      log::write(is_news ? log::Level::kWarning : log::Level::kDebug,
                 std::format("{} {} is withheld: {}", device.resource, device.id, device.withheld));
    }
  }
}

}  // namespace shuffled::inventory
