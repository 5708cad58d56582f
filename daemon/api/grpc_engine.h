// gRPC passes each callback, and work that it puts off, to a pool of its own threads. Waking them
// costs more than a small call's own work, so the loops do that work themselves.
#pragma once

#include "daemon/loop/loop.h"

namespace shuffled {

// Call it before any other use of gRPC.
void install_grpc_engine();

// From now on, what gRPC puts off while on `loop` stays on it. Only for loops that never block.
void keep_grpc_work_on(Loop& loop);

}  // namespace shuffled
