// What can be leased, and how near two devices are.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/lease/amount.h"

namespace shuffled::lease {

inline constexpr std::string_view kGpu = "gpu";
inline constexpr std::string_view kNic = "nic";

// A device's ancestors in the machine, from the root down. Empty if they are not known.
struct Place {
  std::vector<std::uint64_t> path;
  // How many of them there are down to, and with, the PCI host bridge.
  std::size_t host_bridge_depth = 0;

  bool operator==(const Place&) const = default;
};

struct Device {
  std::string resource;
  std::string id;
  std::optional<std::uint32_t> index;
  std::string description;
  // A set of permits is one device.
  bool is_permits = false;
  Amount capacity = kWhole;
  // Why it may not be granted, or empty.
  std::string withheld;
  Place place;

  // A GPU's, if it is known.
  std::string uuid;
  // A NIC has either or both.
  std::string rdma_port;
  std::string interface;

  // Its other names count too, so that a lease keeps its device when the settings rename it.
  bool is_named(std::string_view name) const;
  bool operator==(const Device&) const = default;
};

// Less is nearer. GPUDirect needs a common PCIe switch, and beyond one, RDMA is worth more than
// hops.
struct Distance {
  bool leaves_switch = true;
  bool lacks_rdma = true;
  std::size_t hops = SIZE_MAX;

  auto operator<=>(const Distance&) const = default;
};

Distance distance(const Device& from, const Device& to);

// Among those that are not withheld. Null if there is none, or the GPU's place is not known.
const Device* nearest_nic(const Device& gpu, std::span<const Device> devices);

const Device* find_device(std::span<const Device> devices, std::string_view resource,
                          std::string_view name);

}  // namespace shuffled::lease
