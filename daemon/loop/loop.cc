#include "daemon/loop/loop.h"

#include "common/error.h"
#include "common/threads.h"

namespace shuffled {
namespace {

// A coroutine that nobody awaits. It starts at once, and frees itself.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

Detached run_detached(Loop& loop, Task<> task) {
  const Loop::Hold hold = loop.hold();
  co_await TurnOn(loop);
  co_await std::move(task);
}

Task<> run_then(Task<> task, std::move_only_function<void()> then) {
  co_await std::move(task);
  then();
}

}  // namespace

void Loop::spawn(Task<> task) { run_detached(*this, std::move(task)); }

void Loop::run_and_wait(const std::function<void()>& function) {
  run_and_wait([](const std::function<void()>& call) -> Task<> { co_return call(); }(function));
}

void Loop::run_and_wait(Task<> task) {
  SHUFFLED_CHECK(!is_current());
  // Shared, since the loop may still be unlocking it when this thread goes on.
  const auto done = std::make_shared<Event>();
  spawn(run_then(std::move(task), [done] { done->set(); }));
  done->wait();
}

Loops::Loops(std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    loops_.push_back(std::make_unique<Loop>(std::format("worker-{}", index), index));
  }
}

void Signal::Wait::await_suspend(std::coroutine_handle<> waiting) {
  task = waiting;
  const auto place = signal.waits_.insert(signal.waits_.end(), this);
  if (deadline == Deadline::max()) return;
  alarm = signal.loop_.set_alarm(deadline, [this, place] {
    signal.waits_.erase(place);
    task.resume();
  });
}

void Signal::notify_all() {
  for (Wait* wait : std::exchange(waits_, {})) {
    wait->alarm.reset();
    wait->was_woken = true;
    loop_.post(wait->task);
  }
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
