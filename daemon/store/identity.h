#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace shuffled {

// A moved disk cannot be told from a copied one. So whenever its directories could be a copy, a
// daemon writes under a new id, and serves under an old one only what was written under it.
struct Identity {
  // No other daemon has it.
  std::string node_id;
  // The latest ones, and all that still had outputs at the start. Copies share them.
  std::vector<std::string> former_ids;
  std::vector<std::string> former_ids_in_use;

  bool was(const std::string& id) const { return std::ranges::contains(former_ids, id); }
};

}  // namespace shuffled
