#pragma once

#include <memory>

#include "daemon/transport/transport.h"
#include "daemon/transport/ucx_settings.h"

namespace shuffled {

// One UCX worker on each loop. Call apply_ucx_settings() first, with the same settings. Close every
// link, and destroy every registration, before destroying the transport.
Result<std::unique_ptr<Transport>> make_ucx_transport(Loops& loops, const UcxSettings& settings,
                                                      bool busy_poll);

}  // namespace shuffled
