// Finds the node's devices, keeps watching them, and leases them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "daemon/config/config.h"
#include "daemon/inventory/inventory.h"
#include "daemon/lease/keeper.h"

namespace shuffled {

class Devices {
 public:
  Status open(const Config& config, const std::filesystem::path& lease_file);
  lease::Keeper& leases() { return *leases_; }

 private:
  std::unique_ptr<lease::Keeper> leases_;
  std::optional<inventory::Inventory> inventory_;
};

}  // namespace shuffled
