// Apart, because the kernel's header for this clashes with the C library's that Asio includes.
#pragma once

#include <cstdint>

namespace shuffled {

struct TcpProgress {
  std::uint64_t received = 0;
  std::uint64_t acknowledged = 0;
};

TcpProgress tcp_progress_of(int socket);

}  // namespace shuffled
