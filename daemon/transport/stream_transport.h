// Listens for and dials TCP connections, and makes a link of each.
#pragma once

#include <functional>
#include <memory>

#include "daemon/transport/stream_link.h"

namespace shuffled {

using MakeLink = std::function<Result<std::shared_ptr<Link>>(StreamLink::Ends)>;

// `route` is only reported.
std::unique_ptr<Transport> make_stream_transport(Loops& loops, Route route, MakeLink make_link);

}  // namespace shuffled
