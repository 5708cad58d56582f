// Chooses the devices for one request.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "daemon/lease/device.h"
#include "daemon/lease/lease.h"

namespace shuffled::lease {

struct Placement {
  std::vector<Claim> claims;
  // The request fits if this is empty.
  std::set<std::string> short_of;
};

bool may_use(const Lease& request, const Device& device);

// `free` has an amount for each device. GPUs and NICs are chosen near each other, and fractions go
// where they leave the least room.
Placement place(const Lease& request, std::span<const Device> devices,
                std::span<const Amount> free);

}  // namespace shuffled::lease
