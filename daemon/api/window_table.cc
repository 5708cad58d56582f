#include "daemon/api/window_table.h"

#include <boost/asio/cancel_after.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/unix_socket.h"

namespace shuffled {
namespace {

constexpr std::size_t kTicketBytes = 16;
// Short, because a daemon that is stopping waits for it.
constexpr std::chrono::seconds kTicketTimeout{3};

}  // namespace

WindowTable::Listing WindowTable::add(Window::Created created, const Caller& owner) {
  std::string ticket(kTicketBytes, '\0');
  fill_random(std::as_writable_bytes(std::span(ticket)));
  // Random, so that an id from before a restart cannot name a new window.
  const auto id = random_value<std::uint64_t>() | 1U;
  const std::scoped_lock lock(mutex_);
  windows_.try_emplace(id, std::move(created.window), owner.connection);
  tickets_.try_emplace(ticket, std::move(created.descriptor), owner.uid);
  return {id, ticket};
}

void WindowTable::remove(const Listing& listing) {
  // Unmapped after the lock is released.
  decltype(windows_)::node_type removed;
  const std::scoped_lock lock(mutex_);
  removed = windows_.extract(listing.id);
  tickets_.erase(listing.ticket);
}

Result<std::shared_ptr<Window>> WindowTable::find(std::uint64_t id, const Caller& caller) const {
  if (id == 0) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = windows_.find(id);
  if (found != windows_.end() && found->second.connection == caller.connection) {
    return found->second.window;
  }
  return fail(Code::kFailedPrecondition,
              "window {} is not open on this connection; call OpenWindow again", id);
}

Descriptor WindowTable::redeem(const std::string& ticket, Uid uid) {
  const std::scoped_lock lock(mutex_);
  const auto found = tickets_.find(ticket);
  if (found == tickets_.end() || found->second.uid != uid) return {};
  return std::move(tickets_.extract(found).mapped().descriptor);
}

Task<> WindowTable::hand_out_descriptor(std::weak_ptr<WindowTable> table, UnixSocket socket,
                                        std::shared_ptr<Admission::Ticket> pass) {
  std::string ticket(kTicketBytes, '\0');
  boost::system::error_code error;
  co_await asio::async_read(
      socket, asio::buffer(ticket),
      asio::cancel_after(kTicketTimeout, asio::redirect_error(asio::use_awaitable, error)));
  const std::shared_ptr<WindowTable> self = table.lock();
  if (error || !self) co_return;
  // A client that gets no descriptor sees the socket close.
  if (const Descriptor descriptor = self->redeem(ticket, pass->caller().uid)) {
    std::ignore = send_descriptor(socket.native_handle(), descriptor);
  }
}

}  // namespace shuffled
