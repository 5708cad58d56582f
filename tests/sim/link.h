#pragma once

#include "tests/sim/network.h"

namespace shuffled::sim {

// It behaves as the link over TCP does: bulk that nobody collects holds up what is behind it, and a
// sender waits for a reader that does not read.
std::shared_ptr<Link> make_link(Loop& loop, std::shared_ptr<Socket> socket);

}  // namespace shuffled::sim
