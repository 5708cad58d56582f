#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
#include <unordered_map>

namespace shuffled {

// Tells one app's work from another's. The daemon's own is 0.
using Flow = std::size_t;

// Flows take turns, and each is first in, first out. So a long backlog delays only its own flow.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return turns_.empty(); }

  void push(Flow flow, Item item) {
    std::deque<Item>& items = items_[flow];
    if (items.empty()) turns_.push_back(flow);
    items.push_back(std::move(item));
  }

  template <typename Predicate>
  std::optional<Item> take_first(Predicate is_ready) {
    for (auto turn = turns_.begin(); turn != turns_.end(); ++turn) {
      const Flow flow = *turn;
      std::deque<Item>& items = items_[flow];
      const auto found = std::ranges::find_if(items, is_ready);
      if (found == items.end()) continue;
      std::optional<Item> item(std::move(*found));
      items.erase(found);
      turns_.erase(turn);
      if (items.empty()) {
        items_.erase(flow);
      } else {
        turns_.push_back(flow);
      }
      return item;
    }
    return std::nullopt;
  }

 private:
  std::deque<Flow> turns_;
  std::unordered_map<Flow, std::deque<Item>> items_;
};

}  // namespace shuffled
