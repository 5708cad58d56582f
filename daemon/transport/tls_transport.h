// Mutual TLS over TCP, for networks that are not trusted. It uses nothing of UCX.
#pragma once

#include <memory>
#include <string>

#include "daemon/transport/tls_credentials.h"
#include "daemon/transport/transport.h"

namespace shuffled {

// `interface` is only reported.
std::unique_ptr<Transport> make_tls_transport(Loops& loops,
                                              std::shared_ptr<const TlsCredentials> credentials,
                                              std::string interface);

}  // namespace shuffled
