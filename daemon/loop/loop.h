// An event loop on its own thread. State belongs to one loop, and other threads post to it.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "daemon/loop/task.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace shuffled {

// What it needs of a thread and a clock is in asio_loop.cc, and the simulation links its own.
class Loop {
 public:
  // The loop is not done while one of these lives.
  using Hold = std::shared_ptr<void>;
  // Destroying it, on the loop, cancels it.
  using Alarm = std::shared_ptr<void>;

  explicit Loop(const std::string& name, std::size_t index = 0);
  // Waits until every task and handler has finished.
  ~Loop();

  // These are safe from any thread, and never run their argument before they return.
  void post(std::move_only_function<void()> function);
  void spawn(Task<> task);

  // These block, so they are for start-up and shutdown only.
  void run_and_wait(const std::function<void()>& function);
  void run_and_wait(Task<> task);

  // Call it on the loop.
  [[nodiscard]] Alarm set_alarm(Deadline time, std::move_only_function<void()> function);

  // The one that the caller runs on, or null.
  static Loop* current();
  bool is_current() const { return current() == this; }
  Hold hold();
  boost::asio::io_context& context();
  std::size_t index() const { return index_; }

 private:
  struct Native;

  std::size_t index_;
  std::unique_ptr<Native> native_;
};

// The loops that move data.
class Loops {
 public:
  explicit Loops(std::size_t count);

  Loop& operator[](std::size_t index) { return *loops_[index]; }
  std::size_t size() const { return loops_.size(); }
  Loop& next() { return *loops_[turn_++ % loops_.size()]; }

 private:
  std::vector<std::unique_ptr<Loop>> loops_;
  std::atomic<std::size_t> turn_ = 0;
};

// Wakes tasks on one loop. It keeps no state: test your condition, and wait in a loop.
class Signal {
 public:
  struct [[nodiscard]] Wait : std::suspend_always {
    void await_suspend(std::coroutine_handle<> waiting);
    bool await_resume() const noexcept { return was_woken; }

    Signal& signal;
    Deadline deadline;
    std::coroutine_handle<> task;
    Loop::Alarm alarm;
    bool was_woken = false;
  };

  explicit Signal(Loop& loop) : loop_(loop) {}
  // Only while nobody waits.
  Signal(Signal&& other) noexcept = default;
  ~Signal() { notify_all(); }

  Wait wait() { return wait_until(Deadline::max()); }
  // False once the deadline has passed.
  Wait wait_until(Deadline deadline) { return {{}, *this, deadline}; }

  void notify_all();

 private:
  Loop& loop_;
  std::list<Wait*> waits_;
};

// Awaiting it goes on, on that loop, behind what has been posted to it.
struct [[nodiscard]] TurnOn : std::suspend_always {
  explicit TurnOn(Loop& loop) : loop(loop) {}
  void await_suspend(std::coroutine_handle<> task) const { loop.post(task); }

  Loop& loop;
};

// Runs `task` on `loop`, and resumes on the caller's.
template <typename T>
Task<T> run_on(Loop& loop, Task<T> task) {
  Loop& here = *Loop::current();
  const Loop::Hold hold = loop.hold();
  co_await TurnOn(loop);
  T result = co_await std::move(task);
  co_await TurnOn(here);
  co_return result;
}

// Runs tasks side by side on the current loop, and finishes when all of them have.
Task<> run_together(Loop& loop, std::vector<Task<>> tasks);

}  // namespace shuffled
