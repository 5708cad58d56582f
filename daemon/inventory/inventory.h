// Finds what the node can lease, and keeps looking at its health.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "common/threads.h"
#include "daemon/inventory/declared.h"
#include "daemon/inventory/nvml.h"
#include "daemon/inventory/topology.h"

namespace shuffled::inventory {

struct Options {
  // A resource that is declared has those devices only.
  Declared declared;
  // A count of 0 is no limit.
  std::map<std::string, std::size_t> permits;
  // Empty for none.
  std::string nvml_library;
  std::chrono::milliseconds interval{};
  std::chrono::milliseconds quarantine{};
};

class Inventory {
 public:
  Inventory(Options options, Topology topology);

  // Not while it is watching.
  std::vector<lease::Device> scan();
  // Reports every change, on a thread of its own because a driver's calls can hang.
  void watch(std::function<void(std::vector<lease::Device>)> report);

 private:
  std::vector<lease::Device> find_gpus();
  std::vector<lease::Device> find_nics() const;
  void log_changes(const std::vector<lease::Device>& devices) const;

  Options options_;
  Topology topology_;
  std::unique_ptr<Nvml> nvml_;
  std::string nvml_problem_;
  std::vector<lease::Device> last_;
  std::optional<Repeater> watcher_;
};

}  // namespace shuffled::inventory
