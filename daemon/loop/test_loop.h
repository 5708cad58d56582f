// Runs a task from a test's own thread.
#pragma once

#include <future>

#include "daemon/loop/loop.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

template <typename T>
Task<> fulfil(Task<T> task, std::promise<T> promise) {
  promise.set_value(co_await std::move(task));
}

template <typename T>
std::future<T> start_on(Loop& loop, Task<T> task) {
  std::promise<T> promise;
  std::future<T> future = promise.get_future();
  loop.spawn(fulfil(std::move(task), std::move(promise)));
  return future;
}

}  // namespace shuffled::testing
