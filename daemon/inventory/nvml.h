// NVIDIA's GPUs, through a library that is loaded at run time and may be absent.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/lease/device.h"

namespace shuffled::inventory {

// For one thread at a time.
class Nvml {
 public:
  // `quarantine` is how long a GPU is withheld after the driver reports a fault of it.
  static Result<std::unique_ptr<Nvml>> load(const std::string& library,
                                            std::chrono::milliseconds quarantine);
  virtual ~Nvml() = default;

  // A GPU in MIG mode is listed as its instances. One that fails is listed as it was last seen.
  virtual std::vector<lease::Device> scan(const std::map<std::string, lease::Place>& places) = 0;
};

}  // namespace shuffled::inventory
