// Plain TCP, for batches between UCX daemons that have no RDMA between them. Unlike UCX's own TCP,
// it can send from the page cache with no copy.
#pragma once

#include <memory>
#include <string>

#include "daemon/transport/transport.h"

namespace shuffled {

// `interface` is only reported.
std::unique_ptr<Transport> make_direct_transport(Loops& loops, std::string interface);

}  // namespace shuffled
