// Where nodes have been seen, for when a location's own address no longer leads to its node.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/threads.h"
#include "common/types.h"

namespace shuffled {

// Safe to use from any thread.
class Whereabouts {
 public:
  struct Sighting {
    std::string address;
    // If not, it only holds what the node once wrote, and may be a copy of it.
    bool is_the_node = false;
    // The location's own address has failed since the node was last seen there.
    bool stands_in = false;
  };

  void note(const std::string& node_id, const std::string& address, bool is_the_node);
  void note_absent(const Location& location);

  // The latest at another address than the location's.
  std::optional<Sighting> elsewhere(const Location& location) const;

 private:
  struct Seen {
    // The latest first.
    std::vector<Sighting> sightings;
    std::string absent_from;
  };

  mutable Mutex mutex_;
  std::map<std::string, Seen> nodes_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
