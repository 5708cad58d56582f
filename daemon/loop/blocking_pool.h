// Threads for work that may block, such as anything that touches a disk.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <type_traits>

#include "common/error.h"
#include "common/threads.h"
#include "daemon/base/fair_queue.h"
#include "daemon/base/stage.h"
#include "daemon/loop/loop.h"

namespace shuffled {

// Safe to use from any thread.
class BlockingPool {
 public:
  explicit BlockingPool(std::size_t threads);
  BlockingPool(const BlockingPool&) = delete;
  BlockingPool& operator=(const BlockingPool&) = delete;
  ~BlockingPool();

  // Runs `job`, which returns a Result, in its flow's turn, and resumes on `loop`. If the job
  // hangs, this fails with kUnavailable and leaves it running. So it must own all that it uses.
  template <typename Job>
  Task<std::invoke_result_t<Job&>> compute(Loop& loop, Flow flow, Job job) {
    auto result = std::make_shared<std::optional<std::invoke_result_t<Job&>>>();
    std::move_only_function<void()> work = [result, job = std::move(job)]() mutable {
      result->emplace(job());
    };
    const Status finished = co_await run(loop, flow, std::move(work));
    SHUFFLED_CO_TRY(finished);
    co_return std::move(*result).value();
  }

  // Call it at a steady pace. A job that has taken no step in `patience` calls is given up, and its
  // thread is replaced. Calls are counted, so that a pause of the process is not blamed on a disk.
  void watch(int patience);

  // Waits for the jobs that were given up, too.
  void wait_until_idle();

  const Stage& queued() const { return queued_; }
  const Stage& running() const { return running_; }

 private:
  struct Job;
  struct Worker;

  Task<Status> run(Loop& loop, Flow flow, std::move_only_function<void()> work);
  void add_worker() SHUFFLED_REQUIRES(mutex_);
  void serve(Worker& worker);

  const std::size_t size_;
  Stage queued_;
  Stage running_;
  // Also guards each Worker but for its progress.
  Mutex mutex_;
  Condition has_work_;
  Condition is_idle_;
  FairQueue<std::shared_ptr<Job>> queue_ SHUFFLED_GUARDED_BY(mutex_);
  std::list<Worker> workers_ SHUFFLED_GUARDED_BY(mutex_);
  std::size_t usable_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::size_t unfinished_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  bool is_stopping_ SHUFFLED_GUARDED_BY(mutex_) = false;
};

// Separate, so that writers held up by the kernel's dirty-page limit do not hold up readers.
struct DiskThreads {
  explicit DiskThreads(std::size_t each) : readers(each), writers(each) {}
  BlockingPool readers;
  BlockingPool writers;
};

}  // namespace shuffled
