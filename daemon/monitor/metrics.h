// The daemon's state in Prometheus's text format. docs/monitoring.md lists the metrics.
#pragma once

#include <optional>
#include <string>

#include "daemon/api/reports.h"

namespace shuffled::monitor {

std::string metrics_text(const Node& node, const std::optional<v1::ListLeasesResponse>& leases);

}  // namespace shuffled::monitor
