// Puts the daemon's parts together, and takes them apart in the right order.
#pragma once

#include <optional>

#include "daemon/config/config.h"
#include "daemon/secrets.h"
#include "daemon/transport/network.h"

namespace shuffled {

// Serves until SIGTERM or SIGINT. There is a binding if and only if the daemon listens for peers,
// and `config.ucx` then holds all settings in effect.
Status run_daemon(const Config& config, const std::optional<Binding>& binding, Secrets& secrets,
                  const std::function<void()>& reload);

// Where other daemons are told to find this one, given the port that it listens on.
HostPort advertised_address(const Config& config, const Binding& binding, std::uint16_t port);

}  // namespace shuffled
