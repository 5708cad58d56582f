#pragma once

#include <functional>
#include <memory>

#include "daemon/base/counters.h"
#include "daemon/loop/blocking_pool.h"

namespace shuffled {

// A job that is done again and again on a pool. None follows one that is under way, or hangs.
class Chore {
 public:
  Chore(Loop& loop, BlockingPool& pool, std::function<void()> job)
      : loop_(loop), pool_(pool), job_(std::move(job)) {}

  void start_if_idle() {
    if (running_ > 0) return;
    auto job = [this, counted = std::make_unique<Counted>(running_)] {
      job_();
      return Status();
    };
    loop_.spawn([](Task<Status> task) -> Task<> {
      std::ignore = co_await std::move(task);
    }(pool_.compute(loop_, Flow{0}, std::move(job))));
  }

  // Call it before this is destroyed.
  void wait() const { wait_for_zero(running_); }

 private:
  Loop& loop_;
  BlockingPool& pool_;
  std::function<void()> job_;
  Counter running_ = 0;
};

}  // namespace shuffled
