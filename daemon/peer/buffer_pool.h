// The memory that batches are sent from: one arena, which each rail registers once.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/posix.h"
#include "common/threads.h"
#include "daemon/base/budget.h"
#include "daemon/base/fair_queue.h"
#include "daemon/base/free_pages.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

// Safe to use from any thread.
class BufferPool {
 public:
  // Goes back to the pool when it is destroyed.
  class Loan {
   public:
    Loan(BufferPool& pool, std::string peer) : pool_(pool), peer_(std::move(peer)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { pool_.take_back(*this, 0); }

    Buffer buffer() const { return buffer_; }
    // Gives back the whole pages beyond `size`.
    void shrink(std::size_t size) { pool_.take_back(*this, whole_pages(size)); }
    // For a buffer that a hung disk may yet write to. The pool uses spares until it is back.
    void write_off() { pool_.write_off(*this); }

   private:
    friend class BufferPool;
    BufferPool& pool_;
    std::string peer_;
    Buffer buffer_;
    // Set for a spare, which lies outside the arena.
    Reservation memory_;
    Mapping spare_;
    bool is_written_off_ = false;
  };

  // Takes an eighth of the budget, within 4 to 64 of the largest loans.
  static Result<std::unique_ptr<BufferPool>> create(std::size_t largest_loan, Budget& budget);
  BufferPool(std::size_t largest_loan, Budget& budget, Reservation memory, Mapping arena);

  // Lends `wanted` bytes, or fewer if they are scarce. Flows take turns. Frozen peers keep their
  // loans until the heartbeat gives up, so a peer gets one only while it holds less than is free.
  // When nothing comes back, a peer that holds nothing gets a small one from the budget.
  Task<std::shared_ptr<Loan>> take(Loop& loop, std::string peer, Flow flow, std::size_t wanted);

 private:
  struct Waiter {
    Loan* loan;
    std::size_t wanted;
    std::function<void()> on_funded;
  };

  bool fund(Loan& loan, std::size_t wanted) SHUFFLED_REQUIRES(mutex_);
  bool fund_with_spare(Loan& loan, Result<Reservation> memory) SHUFFLED_REQUIRES(mutex_);
  std::size_t replaceable() const SHUFFLED_REQUIRES(mutex_);
  bool may_add_small_spare() const SHUFFLED_REQUIRES(mutex_);
  void discharge(const std::string& peer, std::size_t size) SHUFFLED_REQUIRES(mutex_);
  void take_back(Loan& loan, std::size_t kept);
  void write_off(Loan& loan);
  void serve_waiters() SHUFFLED_REQUIRES(mutex_);

  const std::size_t largest_loan_;
  // Nothing is lent until this much is free in one piece, or small loans would starve large ones.
  const std::size_t useful_size_;
  Budget& budget_;
  Reservation memory_;
  Mapping arena_;
  Registration registration_;
  Mutex mutex_;
  FreePages free_ SHUFFLED_GUARDED_BY(mutex_);
  std::map<std::string, std::size_t> held_by_ SHUFFLED_GUARDED_BY(mutex_);
  FairQueue<Waiter> waiters_ SHUFFLED_GUARDED_BY(mutex_);
  std::size_t spare_bytes_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::size_t written_off_bytes_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  Deadline last_return_ SHUFFLED_GUARDED_BY(mutex_) = Clock::now();
};

}  // namespace shuffled
