#pragma once

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "daemon/loop/loop.h"

namespace shuffled {

// Runs `task` on `loop`, and resumes on the caller's.
template <typename T>
Task<T> run_on(Loop& loop, Task<T> task) {
  return asio::co_spawn(loop.context(), std::move(task), asio::use_awaitable);
}

}  // namespace shuffled
