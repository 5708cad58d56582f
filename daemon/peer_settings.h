// Works out the settings for peers that depend on this machine and user.
#pragma once

#include <memory>

#include "daemon/config/config.h"
#include "daemon/transport/credentials.h"
#include "daemon/transport/network.h"

namespace shuffled {

// Refuses subnets, and settings for UCX, that the transport cannot use.
Status check_peer_settings(const Config& config);

// Sets the key file if none is named, and makes that if `may_make_key`. Null if there is nothing to
// load: the daemon does not listen, or its key is yet to be made.
Result<std::unique_ptr<Credentials>> load_credentials(Config& config, bool may_make_key);

// Makes the listen address numeric, and fills in what follows from it.
Result<Binding> bind_listen(Config& config, const HostPort& listen);

// Whether it names something that has no address only because the node is still coming up.
bool is_worth_waiting_for(const HostPort& listen);

}  // namespace shuffled
