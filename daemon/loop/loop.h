// An event loop on its own thread. State belongs to one loop, and other threads post to it.
#pragma once

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "daemon/loop/task.h"

namespace shuffled {

class Loop {
 public:
  // The loop is not done while one of these lives.
  using Hold = asio::executor_work_guard<asio::io_context::executor_type>;

  explicit Loop(const std::string& name, std::size_t index = 0);
  // Waits until every task and handler has finished.
  ~Loop();

  // These are safe from any thread, and never run their argument before they return.
  void post(std::move_only_function<void()> function);
  void spawn(Task<> task);

  // These block, so they are for start-up and shutdown only.
  void run_and_wait(const std::function<void()>& function);
  void run_and_wait(Task<> task);

  bool is_current() { return context_.get_executor().running_in_this_thread(); }
  Hold hold() { return Hold(context_.get_executor()); }
  asio::io_context& context() { return context_; }
  std::size_t index() const { return index_; }

 private:
  std::size_t index_;
  asio::io_context context_{1};
  Hold running_ = hold();
  std::thread thread_;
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
  explicit Signal(Loop& loop) : timer_(loop.context(), Deadline::max()) {}

  Task<> wait();
  // False once the deadline has passed. Tasks that wait together must use the same one.
  Task<bool> wait_until(Deadline deadline);

  void notify_all() { timer_.cancel(); }

 private:
  asio::steady_timer timer_;
};

// Runs tasks side by side on the current loop, and finishes when all of them have.
Task<> run_together(Loop& loop, std::vector<Task<>> tasks);

}  // namespace shuffled
