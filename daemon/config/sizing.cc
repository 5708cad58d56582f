#include "daemon/config/sizing.h"

#include <algorithm>
#include <bit>

namespace shuffled {

void size_to(const Capacity& machine, const std::set<std::string>& given, Config& config) {
  const auto derive = [&](const char* name, std::size_t& field, std::size_t value,
                          std::size_t least, std::size_t most) {
    if (!given.contains(name)) field = std::clamp(value, least, most);
  };
  // A cgroup is charged for the page cache too, and for what lies outside the budget.
  const std::size_t memory =
      std::min(std::max(machine.ram / 16, 128 * kMiB), machine.memory_limit / 2);
  derive("memory", config.memory, std::bit_floor(memory), kLeastMemory, 4 * kGiB);
  // Given or not: the fewest send buffers that will do must fit in an eighth of the budget.
  config.batch_size = std::min(config.batch_size, std::bit_floor(config.memory / 32));

  derive("workers", config.workers, machine.cores / 8, 2, 8);
  // Two for each disk, so that it has a request waiting while it serves another.
  derive("disk_threads", config.disk_threads,
         std::max(machine.cores / 2, 2 * config.data_dirs.size()), 4, 32);
  // Each takes 2 GiB of addresses, so the most is a quarter of all that there are.
  derive("max_mappings", config.max_mappings, std::bit_ceil(machine.mappings / 16), 1, 16384);

  // Clients must leave descriptors for segments and peers, and one user for the other users.
  derive("limits.clients", config.most_clients, machine.descriptors / 2, 1, 8192);
  derive("limits.user_clients", config.most_user_clients, machine.descriptors / 4, 1, 4096);
  // That is what a peer costs at its busiest. Few are at once, so low limits do not lower it.
  derive("limits.peers", config.most_peers, machine.descriptors / (2 * config.workers + 2), 8192,
         65536);
}

}  // namespace shuffled
