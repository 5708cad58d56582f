// Links as TLS connections. docs/peer-protocol.md has the framing.
#pragma once

#include <memory>
#include <optional>

#include "daemon/transport/tls_credentials.h"
#include "daemon/transport/transport.h"

namespace shuffled {

// `socket` belongs to `loop`. It is connected already, unless there is an address to dial.
Result<std::shared_ptr<Link>> make_tls_link(Loop& loop, asio::ip::tcp::socket socket,
                                            std::optional<asio::ip::tcp::endpoint> dial,
                                            std::shared_ptr<const TlsCredentials> credentials,
                                            Route route);

}  // namespace shuffled
