// The open windows, and the tickets that their descriptors are collected with.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "common/threads.h"
#include "daemon/api/caller.h"
#include "daemon/window/window.h"

namespace shuffled {

// Safe to use from any thread.
class WindowTable {
 public:
  static constexpr std::size_t kTicketBytes = 16;

  struct Listing {
    std::uint64_t id;
    std::string ticket;
  };

  Listing add(Window::Created created, const Caller& owner);
  void remove(const Listing& listing);

  // Null for id 0. Only the connection that opened a window finds it.
  Result<std::shared_ptr<Window>> find(std::uint64_t id, const Caller& caller) const;

  // Each ticket works once, and for its window's user alone. Else the result is closed.
  Descriptor redeem(const std::string& ticket, Uid uid);

 private:
  struct Entry {
    std::shared_ptr<Window> window;
    std::uint64_t connection;
  };
  struct Uncollected {
    Descriptor descriptor;
    Uid uid;
  };

  mutable Mutex mutex_;
  std::map<std::uint64_t, Entry> windows_ SHUFFLED_GUARDED_BY(mutex_);
  std::map<std::string, Uncollected> tickets_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
