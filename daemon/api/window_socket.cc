#include "daemon/api/window_socket.h"

#include <boost/asio/read.hpp>

#include "common/unix_socket.h"

namespace shuffled {

Task<> hand_out_window(std::weak_ptr<WindowTable> table, UnixSocket socket,
                       std::shared_ptr<Admission::Ticket> pass) {
  // Short, because a daemon that is stopping waits for it.
  constexpr std::chrono::seconds kTicketTimeout{3};
  const Loop::Alarm limit = Loop::current()->set_alarm(
      Clock::now() + kTicketTimeout, [&socket] { ::shutdown(socket.native_handle(), SHUT_RDWR); });
  std::string ticket(WindowTable::kTicketBytes, '\0');
  const auto error = co_await Outcome(asio::async_read(socket, asio::buffer(ticket)));
  const std::shared_ptr<WindowTable> windows = table.lock();
  if (error || !windows) co_return;
  // A client that gets no descriptor sees the socket close.
  if (const Descriptor descriptor = windows->redeem(ticket, pass->caller().uid)) {
    std::ignore = send_descriptor(socket.native_handle(), descriptor);
  }
}

}  // namespace shuffled
