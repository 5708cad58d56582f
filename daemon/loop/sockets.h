// Lets tasks await Asio's operations.
#pragma once

#include <boost/asio/deferred.hpp>
#include <boost/asio/io_context.hpp>
#include <tuple>

#include "daemon/loop/loop.h"

namespace shuffled {

namespace asio = boost::asio;

// Awaiting it starts an operation that was given no handler, and yields its error. Its other
// results go to `into`, if there is one.
template <typename Operation, typename... Into>
class [[nodiscard]] Outcome : public std::suspend_always {
 public:
  explicit Outcome(Operation operation, Into&... into)
      : operation_(std::move(operation)), into_(into...) {}

  void await_suspend(std::coroutine_handle<> task) {
    std::move(operation_)(
        [this, task](boost::system::error_code error, [[maybe_unused]] auto... results) {
          error_ = error;
          if constexpr (sizeof...(Into) > 0) into_ = std::tuple(std::move(results)...);
          task.resume();
        });
  }
  boost::system::error_code await_resume() const noexcept { return error_; }

 private:
  Operation operation_;
  std::tuple<Into&...> into_;
  boost::system::error_code error_;
};

}  // namespace shuffled
