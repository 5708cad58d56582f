#include "daemon/loop/loop.h"

#include <pthread.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <future>

#include "common/error.h"

namespace shuffled {
namespace {

Task<> run_then(Task<> task, std::move_only_function<void()> then) {
  co_await std::move(task);
  then();
}

}  // namespace

Loop::Loop(const std::string& name, std::size_t index) : index_(index) {
  thread_ = std::thread([this] { context_.run(); });
  ::pthread_setname_np(thread_.native_handle(), name.c_str());
}

Loop::~Loop() {
  running_.reset();
  thread_.join();
}

void Loop::post(std::move_only_function<void()> function) {
  asio::post(context_, std::move(function));
}

void Loop::spawn(Task<> task) {
  // co_spawn would start the task at once when called on the loop.
  post([this, task = std::move(task)]() mutable {
    asio::co_spawn(context_, std::move(task), [](const std::exception_ptr& exception) {
      if (exception) std::rethrow_exception(exception);
    });
  });
}

void Loop::run_and_wait(const std::function<void()>& function) {
  SHUFFLED_CHECK(!is_current());
  std::packaged_task<void()> call(function);
  const std::future<void> done = call.get_future();
  post(std::move(call));
  done.wait();
}

void Loop::run_and_wait(Task<> task) {
  SHUFFLED_CHECK(!is_current());
  std::packaged_task<void()> finish([] {});
  const std::future<void> done = finish.get_future();
  spawn(run_then(std::move(task), std::move(finish)));
  done.wait();
}

Loops::Loops(std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    loops_.push_back(std::make_unique<Loop>(std::format("worker-{}", index), index));
  }
}

Task<> Signal::wait() { co_await wait_until(Deadline::max()); }

Task<bool> Signal::wait_until(Deadline deadline) {
  // Setting the expiry wakes the other waiters.
  if (timer_.expiry() != deadline) timer_.expires_at(deadline);
  boost::system::error_code outcome;
  co_await timer_.async_wait(asio::redirect_error(asio::use_awaitable, outcome));
  co_return outcome == asio::error::operation_aborted;
}

Task<> run_together(Loop& loop, std::vector<Task<>> tasks) {
  Signal finished(loop);
  std::size_t running = tasks.size();
  for (Task<>& task : tasks) {
    loop.spawn(run_then(std::move(task), [&] {
      if (--running == 0) finished.notify_all();
    }));
  }
  while (running > 0) co_await finished.wait();
}

}  // namespace shuffled
