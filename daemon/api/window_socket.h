#pragma once

#include "daemon/api/admission.h"
#include "daemon/api/client_socket.h"
#include "daemon/api/window_table.h"

namespace shuffled {

// Serves one connection to the window socket. `table` may be gone by the time a ticket arrives.
Task<> hand_out_window(std::weak_ptr<WindowTable> table, UnixSocket socket,
                       std::shared_ptr<Admission::Ticket> pass);

}  // namespace shuffled
