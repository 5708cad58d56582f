// Reads which GPUs a caller's environment lets it see, and writes the environment of a grant.
#pragma once

#include <span>
#include <vector>

#include "daemon/lease/device.h"
#include "daemon/lease/lease.h"

namespace shuffled::lease {

struct VisibleGpus {
  // In the order in which CUDA numbers them for the caller.
  std::vector<const Device*> gpus;
  bool is_confined = false;
  // Set in a container or a Slurm job, where CUDA may count from the first GPU that it was given.
  bool may_be_renumbered = false;
};

VisibleGpus visible_gpus(const Environment& caller, std::span<const Device> devices);

Environment environment_for(const Lease& lease, const VisibleGpus& visible,
                            std::span<const Device> devices);

}  // namespace shuffled::lease
