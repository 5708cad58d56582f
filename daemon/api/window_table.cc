#include "daemon/api/window_table.h"

#include "common/random.h"

namespace shuffled {

WindowTable::Listing WindowTable::add(Window::Created created, const Caller& owner) {
  std::string ticket(kTicketBytes, '\0');
  fill_random(std::as_writable_bytes(std::span(ticket)));
  // Random, so that an id from before a restart cannot name a new window.
  const auto id = random_value<std::uint64_t>() | 1U;
  const Lock lock(mutex_);
  windows_.try_emplace(id, std::move(created.window), owner.connection);
  tickets_.try_emplace(ticket, std::move(created.descriptor), owner.uid);
  return {id, ticket};
}

void WindowTable::remove(const Listing& listing) {
  // Unmapped after the lock is released.
  decltype(windows_)::node_type removed;
  const Lock lock(mutex_);
  removed = windows_.extract(listing.id);
  tickets_.erase(listing.ticket);
}

Result<std::shared_ptr<Window>> WindowTable::find(std::uint64_t id, const Caller& caller) const {
  if (id == 0) return nullptr;
  const Lock lock(mutex_);
  const auto found = windows_.find(id);
  if (found != windows_.end() && found->second.connection == caller.connection) {
    return found->second.window;
  }
  return fail(Code::kFailedPrecondition,
              "window {} is not open on this connection; call OpenWindow again", id);
}

Descriptor WindowTable::redeem(const std::string& ticket, Uid uid) {
  const Lock lock(mutex_);
  const auto found = tickets_.find(ticket);
  if (found == tickets_.end() || found->second.uid != uid) return {};
  return std::move(tickets_.extract(found).mapped().descriptor);
}

}  // namespace shuffled
