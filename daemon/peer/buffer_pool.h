// The buffers that batches are sent from: one arena, which each rail registers once.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/posix.h"
#include "common/threads.h"
#include "daemon/base/budget.h"
#include "daemon/base/fair_queue.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

// Safe to use from any thread.
class BufferPool {
 public:
  // Goes back to the pool when it is destroyed.
  class Loan {
   public:
    Loan(BufferPool& pool, Buffer buffer, std::string peer)
        : pool_(pool), buffer_(buffer), peer_(std::move(peer)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { pool_.put_back(*this); }

    Buffer buffer() const { return buffer_; }
    // For a buffer that a hung disk may yet write to. The pool uses a spare until it is back.
    void write_off() { pool_.replace(*this); }

   private:
    friend class BufferPool;
    BufferPool& pool_;
    Buffer buffer_;
    std::string peer_;
    bool is_written_off_ = false;
  };

  // Takes an eighth of the budget, within 4 to 64 buffers.
  static Result<std::unique_ptr<BufferPool>> create(std::size_t buffer_size, Budget& budget);

  // Flows take turns. Frozen peers keep their buffers until the heartbeat gives up, so a peer gets
  // one only while it holds fewer than are free. When none comes back, a peer that holds none gets
  // a small one from the budget.
  Task<std::shared_ptr<Loan>> take(Loop& loop, std::string peer, Flow flow);

 private:
  struct Waiter {
    std::string peer;
    std::function<void(Buffer)> grant;
  };
  struct Spare {
    Mapping mapping;
    Reservation memory;
  };

  bool is_below_share(const std::string& peer) const SHUFFLED_REQUIRES(mutex_) {
    return held_by_.count(peer) < free_.size();
  }
  bool add_spare(Result<Reservation> memory) SHUFFLED_REQUIRES(mutex_);
  Buffer hand_to(const std::string& peer) SHUFFLED_REQUIRES(mutex_);
  void put_back(const Loan& loan);
  void replace(Loan& loan);
  void serve_waiters() SHUFFLED_REQUIRES(mutex_);

  Budget* budget_ = nullptr;
  Reservation memory_;
  Mapping arena_;
  std::optional<Registration> registration_;
  Mutex mutex_;
  // Last in, first out: the buffer used last is still in the processor's cache.
  std::vector<Buffer> free_ SHUFFLED_GUARDED_BY(mutex_);
  std::multiset<std::string> held_by_ SHUFFLED_GUARDED_BY(mutex_);
  FairQueue<Waiter> waiters_ SHUFFLED_GUARDED_BY(mutex_);
  std::map<const std::byte*, Spare> spares_ SHUFFLED_GUARDED_BY(mutex_);
  std::size_t written_off_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  Deadline last_return_ SHUFFLED_GUARDED_BY(mutex_) = Clock::now();
};

}  // namespace shuffled
