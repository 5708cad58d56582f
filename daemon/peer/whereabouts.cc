#include "daemon/peer/whereabouts.h"

namespace shuffled {

void Whereabouts::note(const std::string& node_id, const std::string& address, bool is_the_node) {
  constexpr std::size_t kMostNodes = 16384;
  if (node_id.empty() || address.empty()) return;
  const Lock lock(mutex_);
  // Ids are random, so this forgets any one.
  if (nodes_.size() >= kMostNodes && !nodes_.contains(node_id)) nodes_.erase(nodes_.begin());
  Seen& seen = nodes_[node_id];
  if (seen.absent_from == address) seen.absent_from.clear();
  std::erase_if(seen.sightings, [&](const Sighting& one) { return one.address == address; });
  seen.sightings.insert(seen.sightings.begin(), {address, is_the_node});
  if (seen.sightings.size() > 2) seen.sightings.pop_back();
}

void Whereabouts::note_absent(const Location& location) {
  const Lock lock(mutex_);
  if (const auto found = nodes_.find(location.node_id); found != nodes_.end()) {
    found->second.absent_from = location.address;
  }
}

std::optional<Whereabouts::Sighting> Whereabouts::elsewhere(const Location& location) const {
  const Lock lock(mutex_);
  const auto found = nodes_.find(location.node_id);
  if (found == nodes_.end()) return std::nullopt;
  for (const Sighting& one : found->second.sightings) {
    if (one.address == location.address) continue;
    const std::string& absent_from = found->second.absent_from;
    return Sighting{one.address, one.is_the_node,
                    !absent_from.empty() && absent_from == location.address};
  }
  return std::nullopt;
}

}  // namespace shuffled
