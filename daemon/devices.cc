#include "daemon/devices.h"

#include "daemon/base/log.h"
#include "daemon/store/data_directories.h"

namespace shuffled {

Status Devices::open(const Config& config, const std::filesystem::path& lease_file) {
  auto topology = inventory::load_topology(config.topology_file);
  if (!topology && !config.topology_file.empty()) return Failure(topology.error());
  if (!topology) log::warning("{}, so no NIC will be found", topology.error().message);
  inventory_.emplace(inventory::Options{config.resources, config.permits, config.nvml_library,
                                        config.device_check_interval, config.device_quarantine},
                     topology.value_or(inventory::Topology()));
  auto leases = lease::Keeper::open(lease_file, current_boot_id(), inventory_->scan());
  if (!leases) return fail_in("the lease table", leases.error());
  leases_ = std::move(*leases);
  inventory_->watch(std::bind_front(&lease::Keeper::set_devices, leases_.get()));
  return {};
}

}  // namespace shuffled
