// The daemon's settings. docs/configuration.md describes each one.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "daemon/base/log.h"
#include "daemon/transport/address.h"

namespace shuffled {

struct Config {
  std::filesystem::path socket;
  mode_t socket_mode = 0666;
  std::vector<std::filesystem::path> data_dirs;
  std::filesystem::path scratch_dir;
  std::size_t memory = 0;
  std::optional<HostPort> listen;
  // Port 0 stands for the port that is listened on.
  std::optional<HostPort> advertise;
  std::size_t workers = 0;
  bool busy_poll = false;
  std::size_t disk_threads = 0;
  std::size_t window_size = 64 * kMiB;
  std::size_t batch_size = 8 * kMiB;
  std::size_t max_mappings = 4096;
  std::chrono::milliseconds fetch_timeout = std::chrono::seconds(30);
  bool stop_with_parent = false;
  log::Level log_level = log::Level::kInfo;
  std::chrono::milliseconds app_idle_timeout = std::chrono::minutes(30);
  std::chrono::milliseconds app_max_idle_timeout = std::chrono::days(7);
  std::chrono::milliseconds peer_timeout = std::chrono::seconds(10);
  std::chrono::milliseconds peer_idle_timeout = std::chrono::minutes(5);
  std::map<std::string, std::string> ucx;

  std::map<std::string, std::vector<std::string>> resources;
  std::map<std::string, std::size_t> permits;
  // Each of these is empty for none.
  std::filesystem::path resources_file;
  std::vector<std::filesystem::path> discovery_scripts;
  std::filesystem::path topology_file;
  std::string nvml_library = "libnvidia-ml.so.1";
  std::chrono::milliseconds device_check_interval = std::chrono::seconds(5);
  std::chrono::milliseconds device_quarantine = std::chrono::minutes(5);
};

// A setting from the command line. Only a list takes more than one value.
struct Override {
  std::string flag;
  std::string key;
  std::vector<std::string> values;
};

// The defaults for this user and machine, then the file if there is one, then the overrides.
Result<Config> load_config(const std::optional<std::filesystem::path>& file,
                           const std::vector<Override>& overrides);

// `resources`, together with those of the resources file and the discovery scripts, which it runs.
Result<std::map<std::string, std::vector<std::string>>> declared_resources(const Config& config);

// JSON that load_config() reads back to the same values.
std::string describe_config(const Config& config);

}  // namespace shuffled
