// Tells systemd, if it started the daemon, how things stand.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/posix.h"
#include "daemon/base/counters.h"
#include "daemon/loop/loop.h"

namespace shuffled {

// For one thread. It must outlive the loops that it is given.
class ServiceManager {
 public:
  ServiceManager();

  // Lines of sd_notify(3), such as "READY=1".
  void notify(std::string_view state) const;
  // Feeds the watchdog only if every loop has run since the last time that it was fed.
  void feed_watchdog(const std::vector<Loop*>& loops);

 private:
  // Empty without systemd.
  std::string address_;
  Descriptor socket_;
  Counter silent_loops_ = 0;
};

}  // namespace shuffled
