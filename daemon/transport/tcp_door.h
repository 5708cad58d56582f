#pragma once

#include <memory>
#include <string>

#include "daemon/transport/credentials.h"
#include "daemon/transport/door.h"

namespace shuffled {

// TCP, behind a TLS handshake. `interface` is only reported.
std::unique_ptr<Door> make_tcp_door(Loops& loops, const Credentials& credentials,
                                    std::size_t cipher_threads, std::string interface);

}  // namespace shuffled
