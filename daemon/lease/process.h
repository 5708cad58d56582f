// Processes, as /proc shows them.
#pragma once

#include "common/error.h"
#include "daemon/lease/lease.h"

namespace shuffled::lease {

// `caller` is numbered in the daemon's pid namespace, and `pid` in the caller's. `connected_at`
// is an uptime at which the caller was running.
Result<Process> find_process(pid_t caller, std::chrono::milliseconds connected_at,
                             std::optional<pid_t> pid);

// True also when it cannot be told, since freeing a live holder's device is the greater harm.
bool is_alive(const Process& process);

}  // namespace shuffled::lease
