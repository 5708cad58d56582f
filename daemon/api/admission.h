// Bounds the clients' connections, and the bytes that they have sent and no call has yet read.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>

#include "common/error.h"
#include "common/threads.h"
#include "daemon/api/caller.h"

namespace shuffled {

struct ClientLimits {
  std::size_t clients = 0;
  std::size_t user_clients = 0;
  std::size_t user_unread_bytes = 0;
};

// Safe to use from any thread.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  struct User {
    std::size_t admitted = 0;
    std::size_t refused = 0;
    std::atomic<std::size_t> unread_bytes = 0;
  };

  // Counts one connection for as long as it lives.
  class Ticket {
   public:
    Ticket(std::shared_ptr<Admission> admission, Caller caller, std::shared_ptr<User> user)
        : admission_(std::move(admission)), caller_(caller), user_(std::move(user)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    const Caller& caller() const { return caller_; }
    // False if that is too much. A connection that holds little never pays for its user's others.
    [[nodiscard]] bool add_unread(std::size_t bytes);
    void remove_unread(std::size_t bytes);

   private:
    std::shared_ptr<Admission> admission_;
    Caller caller_;
    std::shared_ptr<User> user_;
    std::atomic<std::size_t> unread_bytes_ = 0;
  };

  explicit Admission(ClientLimits limits) : limits_(limits) {}

  // Past a limit, the ticket's caller has an excess, and is kept only to be told so. Null when even
  // those are too many.
  std::shared_ptr<Ticket> admit(Caller caller);
  // Fails for a caller with an excess, and names the limit.
  Status check(const Caller& caller) const;

 private:
  const ClientLimits limits_;
  // Also guards the users' counts of connections.
  Mutex mutex_;
  std::map<Uid, std::shared_ptr<User>> users_ SHUFFLED_GUARDED_BY(mutex_);
  std::size_t admitted_ SHUFFLED_GUARDED_BY(mutex_) = 0;
};

}  // namespace shuffled
