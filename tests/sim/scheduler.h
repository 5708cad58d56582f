// Runs every thread of every simulated process, one at a time, on simulated time.
#pragma once

#include <deque>
#include <format>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/clock.h"
#include "tests/sim/dice.h"

namespace shuffled::sim {

// Since the run began.
using Time = Clock::duration;
inline constexpr Time kNever = Time::max();

struct Fiber;

// A killed process's threads are never run again, and nothing that it owns is destroyed.
struct Process {
  std::string name;
  // Where its machine's files are.
  std::string root;
  // What its clocks show at time 0.
  Clock::duration steady_offset{};
  Clock::duration unix_offset{};

  bool is_dead = false;
  bool is_frozen = false;
  std::size_t threads = 0;
  std::vector<std::function<void()>> held_back;
};

class Scheduler {
 public:
  Scheduler(std::uint64_t seed, bool shows_log);

  // Until stop() is called.
  void run();
  void stop() { is_stopped_ = true; }

  Time now() const { return now_; }
  // `event` must not block.
  void at(Time time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  Process& new_process(Process process) { return processes_.emplace_back(std::move(process)); }
  void start(Process& process, std::move_only_function<void()> body);
  void thaw(Process& process);

  // Null in an event.
  Fiber* current() const { return current_; }
  Process& current_process();

  // These are for threads. park() is false once the deadline has passed.
  bool park(Time deadline);
  void unpark(Fiber& fiber);
  void sleep(Time time) { park(now_ + time); }
  // Real threads are interrupted anywhere. These are where it can matter.
  void maybe_preempt();

  // What happened, in order. Its digest tells whether two runs were the same.
  void trace(std::string_view text);
  std::uint64_t digest() const { return digest_ ^ steps_; }

  Dice dice;

 private:
  void resume_at(Time time, Fiber& fiber, bool was_woken);
  void resume(Fiber& fiber, std::uint64_t wait, bool was_woken);

  const bool shows_log_;
  const std::uint64_t preempts_one_in_;
  Time now_{};
  std::multimap<Time, std::function<void()>> events_;
  std::deque<Process> processes_;
  std::vector<std::shared_ptr<Fiber>> fibers_;
  Fiber* current_ = nullptr;
  bool is_stopped_ = false;
  std::uint64_t steps_ = 0;
  std::uint64_t digest_ = 0;
};

// The seams have no other way to find it. Null outside a run.
inline Scheduler* scheduler = nullptr;

inline Time now() { return scheduler->now(); }
inline Dice& dice() { return scheduler->dice; }

template <typename... Args>
void trace(std::format_string<Args...> format, Args&&... args) {
  scheduler->trace(std::format(format, std::forward<Args>(args)...));
}

// Ends the run: a promise has been broken.
[[noreturn]] void violation(const std::string& what);

template <typename... Args>
void require(bool holds, std::format_string<Args...> format, Args&&... args) {
  if (!holds) violation(std::format(format, std::forward<Args>(args)...));
}

// Threads that wait for something to change.
class Waiters {
 public:
  bool wait(Time deadline = kNever);
  void wake_one();
  void wake_all();

 private:
  std::vector<Fiber*> fibers_;
};

}  // namespace shuffled::sim
