#include "daemon/options.h"

namespace shuffled {

PlaneOptions plane_options_of(const Config& config) {
  return {.memory = config.memory,
          .workers = config.workers,
          .disk_threads = config.disk_threads,
          .batch_size = config.batch_size,
          .transport = config.transport,
          .peer_timeouts = {config.peer_timeout, config.peer_idle_timeout},
          .disk_timeout = config.disk_timeout};
}

StoreOptions store_options_of(const Config& config, const RunDirectory& run_directory) {
  using std::chrono::seconds;
  const DirectoryOptions directories{config.data_dirs, config.disk_reserve, config.disk_timeout,
                                     current_boot_id(), run_directory.last_node_id()};
  const IdleTimeouts timeouts{std::chrono::ceil<seconds>(config.app_idle_timeout),
                              std::chrono::ceil<seconds>(config.app_max_idle_timeout)};
  const Quotas quotas{config.app_memory_quota, config.user_memory_quota, config.app_disk_quota,
                      config.user_disk_quota, config.most_outputs};
  return {directories,
          timeouts,
          config.max_mappings,
          quotas,
          static_cast<std::uint32_t>(config.most_partitions),
          run_directory.file(".removed"),
          run_directory.health()};
}

ClientLimits client_limits_of(const Config& config) {
  return {config.most_clients, config.most_user_clients, std::max(config.memory / 4, 64 * kMiB)};
}

}  // namespace shuffled
