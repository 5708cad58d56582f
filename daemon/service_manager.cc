#include "daemon/service_manager.h"

#include <sys/socket.h>

#include <cstddef>
#include <cstdlib>

#include "common/unix_socket.h"

namespace shuffled {

ServiceManager::ServiceManager() {
  const char* address = std::getenv("NOTIFY_SOCKET");
  if (address == nullptr) return;
  address_ = address;
  socket_ = Descriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

void ServiceManager::notify(std::string_view state) const {
  auto address = unix_address(address_);
  if (address_.empty() || !address) return;
  if (address_.starts_with('@')) address->sun_path[0] = '\0';
  ::sendto(socket_.get(), state.data(), state.size(), MSG_DONTWAIT,
           reinterpret_cast<const sockaddr*>(&*address),
           offsetof(sockaddr_un, sun_path) + address_.size());
}

void ServiceManager::feed_watchdog(const std::vector<Loop*>& loops) {
  if (address_.empty() || silent_loops_ > 0) return;
  notify("WATCHDOG=1");
  silent_loops_ = loops.size();
  for (Loop* loop : loops) loop->post([this] { --silent_loops_; });
}

}  // namespace shuffled
