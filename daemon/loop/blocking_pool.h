// Threads for work that may block, such as anything that touches a disk.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <cstddef>
#include <functional>
#include <optional>
#include <type_traits>

#include "daemon/loop/loop.h"

namespace shuffled {

class BlockingPool {
 public:
  explicit BlockingPool(std::size_t threads) : pool_(threads) {}
  ~BlockingPool() { pool_.join(); }

  // Runs `job` on the pool, and resumes on `loop`. It cannot be abandoned, so the job may refer to
  // the caller's locals.
  Task<> run(Loop& loop, std::function<void()> job);

  template <typename Job>
  Task<std::invoke_result_t<Job>> compute(Loop& loop, Job job) {
    std::optional<std::invoke_result_t<Job>> result;
    co_await run(loop, [&] { result.emplace(job()); });
    co_return std::move(result).value();
  }

 private:
  asio::thread_pool pool_;
};

// Separate, so that writers held up by the kernel's dirty-page limit do not hold up readers.
struct DiskThreads {
  explicit DiskThreads(std::size_t each) : readers(each), writers(each) {}

  BlockingPool readers;
  BlockingPool writers;
};

}  // namespace shuffled
