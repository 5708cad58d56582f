// The open windows, and the tickets that their descriptors are collected with.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "daemon/api/admission.h"
#include "daemon/api/client_socket.h"
#include "daemon/window/window.h"

namespace shuffled {

// Safe to use from any thread.
class WindowTable {
 public:
  struct Listing {
    std::uint64_t id;
    std::string ticket;
  };

  Listing add(Window::Created created, const Caller& owner);
  void remove(const Listing& listing);

  // Null for id 0. Only the connection that opened a window finds it.
  Result<std::shared_ptr<Window>> find(std::uint64_t id, const Caller& caller) const;

  // Serves one connection to the window socket. `table` may be gone by the time a ticket arrives.
  static Task<> hand_out_descriptor(std::weak_ptr<WindowTable> table, UnixSocket socket,
                                    std::shared_ptr<Admission::Ticket> pass);

 private:
  struct Entry {
    std::shared_ptr<Window> window;
    std::uint64_t connection;
  };
  struct Uncollected {
    Descriptor descriptor;
    Uid uid;
  };

  Descriptor redeem(const std::string& ticket, Uid uid);

  // Guards all below.
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> windows_;
  std::map<std::string, Uncollected> tickets_;
};

}  // namespace shuffled
