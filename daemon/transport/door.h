// The one port for peers, and the way to theirs. The simulation has its own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/transport/address.h"
#include "daemon/transport/link.h"

namespace shuffled {

// No link hands on a message before its peer has proved itself. Close them all before destroying
// it.
class Door {
 public:
  using Accept = std::function<void(Loop&, std::shared_ptr<Link>, const std::string& from_ip)>;

  virtual ~Door() = default;

  // Returns the port. Peers wait in the kernel's queue until start_accepting().
  virtual Result<std::uint16_t> listen(const HostPort& numeric) = 0;
  // `accept` runs on the new link's loop, and never once stop_accepting() has returned.
  virtual void start_accepting(Accept accept) = 0;
  virtual void stop_accepting() = 0;

  // Makes an address numeric. The task may outlive the door.
  virtual Task<Result<HostPort>> resolve(Loop& loop, HostPort address, bool prefer_ipv6) = 0;
  // Call it on `loop`. It returns at once, and a failure to connect reaches the link's handler.
  // kResourceExhausted means that the fault is this node's.
  virtual Result<std::shared_ptr<Link>> dial(Loop& loop, const HostPort& numeric) = 0;
};

}  // namespace shuffled
