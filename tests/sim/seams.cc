// Takes the place of common/{clock,random,threads}.cc, daemon/loop/asio_loop.cc and the log.
#include <unordered_map>

#include "common/random.h"
#include "common/threads.h"
#include "daemon/base/log.h"
#include "daemon/loop/loop.h"
#include "tests/sim/scheduler.h"

namespace shuffled {
namespace {

using sim::scheduler;

// By the address of a mutex that is held, or of a condition that is waited for.
std::unordered_map<const void*, sim::Waiters> waiters;
std::unordered_map<const sim::Fiber*, Loop*> loops;

sim::Time sim_time_of(Deadline deadline) {
  return deadline == Deadline::max() ? sim::kNever : sim::now() + (deadline - Clock::now());
}

}  // namespace

Clock::time_point Clock::now() {
  return time_point(sim::now() + scheduler->current_process().steady_offset);
}

std::chrono::nanoseconds uptime() { return Clock::now().time_since_epoch(); }

std::chrono::nanoseconds unix_time() {
  return sim::now() + scheduler->current_process().unix_offset;
}

void fill_random(MutableBytes bytes) {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(sim::dice().next());
}

[[clang::no_thread_safety_analysis]] void Mutex::lock() {
  scheduler->maybe_preempt();
  while (!native_.try_lock()) waiters[this].wait();
}

[[clang::no_thread_safety_analysis]] void Mutex::unlock() {
  native_.unlock();
  if (const auto found = waiters.find(this); found != waiters.end()) found->second.wake_one();
}

[[clang::no_thread_safety_analysis]] bool Condition::wait(Mutex& mutex, Deadline deadline) {
  mutex.unlock();
  const bool was_woken = waiters[this].wait(sim_time_of(deadline));
  mutex.lock();
  return was_woken;
}

void Condition::notify_one() {
  if (const auto found = waiters.find(this); found != waiters.end()) found->second.wake_one();
}

void Condition::notify_all() {
  if (const auto found = waiters.find(this); found != waiters.end()) found->second.wake_all();
}

struct Thread::Native {
  // Null once it is detached.
  std::shared_ptr<Event> ended = std::make_shared<Event>();
};

Thread::Thread(const std::string& /*name*/, std::move_only_function<void()> body)
    : native_(std::make_unique<Native>()) {
  scheduler->start(scheduler->current_process(),
                   [ended = native_->ended, body = std::move(body)] mutable {
                     std::exchange(body, nullptr)();
                     ended->set();
                   });
}

Thread::~Thread() {
  if (native_->ended) native_->ended->wait();
}

void Thread::detach() { native_->ended.reset(); }

struct Loop::Native {
  using Function = std::move_only_function<void()>;

  void run() {
    while (holds > 0 || !posted.empty()) {
      while (!alarms.empty() &&
             (alarms.begin()->first <= sim::now() || alarms.begin()->second.expired())) {
        posted.emplace_back([alarm = alarms.extract(alarms.begin()).mapped()] {
          if (const auto due = alarm.lock()) (*due)();
        });
      }
      if (posted.empty()) {
        has_work.wait(alarms.empty() ? sim::kNever : alarms.begin()->first);
        continue;
      }
      Function next = std::move(posted.front());
      posted.pop_front();
      std::exchange(next, nullptr)();
      scheduler->maybe_preempt();
    }
  }

  std::deque<Function> posted;
  std::multimap<sim::Time, std::weak_ptr<Function>> alarms;
  std::size_t holds = 0;
  sim::Waiters has_work;
  Hold running;
  std::optional<Thread> thread;
};

Loop::Loop(const std::string& name, std::size_t index)
    : index_(index), native_(std::make_unique<Native>()) {
  native_->running = hold();
  native_->thread.emplace(name, [this] {
    loops[scheduler->current()] = this;
    native_->run();
  });
}

Loop::~Loop() {
  native_->running.reset();
  native_->thread.reset();
}

void Loop::post(std::move_only_function<void()> function) {
  native_->posted.push_back(std::move(function));
  native_->has_work.wake_one();
}

Loop::Alarm Loop::set_alarm(Deadline time, std::move_only_function<void()> function) {
  auto alarm = std::make_shared<Native::Function>(std::move(function));
  native_->alarms.emplace(sim_time_of(time), alarm);
  return alarm;
}

Loop* Loop::current() { return loops[scheduler->current()]; }

boost::asio::io_context& Loop::context() { sim::violation("a real socket was wanted"); }

Loop::Hold Loop::hold() {
  ++native_->holds;
  return Hold(native_.get(), [](Native* native) {
    if (--native->holds == 0) native->has_work.wake_one();
  });
}

void log::write(Level /*level*/, std::string_view message) { scheduler->trace(message); }
void log::failure(std::string_view message) { scheduler->trace(message); }

}  // namespace shuffled
