// The buffers that batches are sent from: one arena, registered once.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "common/posix.h"
#include "daemon/base/memory_budget.h"
#include "daemon/loop/loop.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

// Safe to use from any loop.
class BufferPool {
 public:
  // Takes an eighth of the budget, within 4 to 64 buffers.
  static Result<std::unique_ptr<BufferPool>> create(std::size_t buffer_size, MemoryBudget& budget,
                                                    Registrar& registrar);

  // Waits in order of arrival. A buffer is held for one transfer, whose time is limited. A frozen
  // peer keeps its buffers until the heartbeat gives up, so no peer gets more than half of them.
  Task<Buffer> take(Loop& loop, const std::string& peer);
  void put_back(Buffer buffer, const std::string& peer);

 private:
  struct Waiter {
    std::string peer;
    std::function<void(Buffer)> grant;
  };

  bool is_below_share(const std::string& peer) const { return held_by_.count(peer) < count_ / 2; }
  Buffer hand_to(const std::string& peer);

  std::size_t count_ = 0;
  Reservation memory_;
  Mapping arena_;
  std::unique_ptr<Registration> registration_;

  // Guards all below.
  std::mutex mutex_;
  // Last in, first out: the buffer used last is still in the processor's cache.
  std::vector<Buffer> free_;
  std::multiset<std::string> held_by_;
  std::deque<Waiter> waiters_;
};

}  // namespace shuffled
