// The node's RDMA ports, as the kernel describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace shuffled {

struct RdmaPort {
  enum class Fabric : std::uint8_t { kRoce, kInfiniBand, kEfa };

  // One network interface's way through the port.
  struct Use {
    std::string interface;
    // Only for RoCE.
    std::string ip;
    // RoCE's GID index, or InfiniBand's partition key.
    int number = 0;

    bool operator==(const Use&) const = default;
  };

  // Such as "mlx5_0:1".
  std::string name;
  // "ACTIVE", "DOWN", "INIT" and so on.
  std::string state;
  // Its device's name in /dev/infiniband, or empty.
  std::string verbs_file;
  Fabric fabric = Fabric::kRoce;
  // RoCE v2 comes before v1. Empty unless it is active.
  std::vector<Use> uses;

  bool operator==(const RdmaPort&) const = default;
  bool is_active() const { return state == "ACTIVE"; }
};

// Their uses take a read of each entry of their GID tables.
std::vector<RdmaPort> all_rdma_ports(bool with_uses, const std::filesystem::path& sysfs = "/sys");

}  // namespace shuffled
