// Puts the daemon's parts together, and takes them apart in the right order.
#pragma once

#include <functional>

#include "daemon/config/config.h"
#include "daemon/transport/credentials.h"

namespace shuffled {

// Serves until SIGTERM or SIGINT. There are credentials if the daemon listens for peers.
Status run_daemon(Config config, Credentials* credentials, const std::function<void()>& reload);

}  // namespace shuffled
