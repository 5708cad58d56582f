// What the HTTP server answers. docs/monitoring.md lists the routes.
#pragma once

#include <vector>

#include "daemon/api/node.h"
#include "daemon/monitor/http_server.h"

namespace shuffled::monitor {

// The daemon is healthy while all of `loops` run.
HttpServer::Handler routes_for(const Node& node, std::vector<Loop*> loops);

}  // namespace shuffled::monitor
