#include "tests/sim/scheduler.h"

#include <unistd.h>

#include <print>

#include "common/checksum.h"
#include "daemon/base/progress.h"
#include "tests/sim/stack.h"

namespace shuffled::sim {

struct Fiber {
  Process& process;
  std::unique_ptr<Stack> stack;
  // Counts its waits, so that what would have ended an earlier one is ignored.
  std::uint64_t wait = 0;
  bool was_woken = false;
  // The daemon's one variable for each thread that lasts across a wait.
  Progress* progress = nullptr;
};

Scheduler::Scheduler(std::uint64_t seed, bool shows_log)
    : dice(seed), shows_log_(shows_log), preempts_one_in_(dice.spread(2, 256)) {}

void Scheduler::run() {
  while (!is_stopped_) {
    require(!events_.empty(), "every thread waits for another");
    auto next = events_.extract(events_.begin());
    now_ = std::max(now_, next.key());
    steps_ = steps_ * 31 + now_.count();
    next.mapped()();
  }
}

void Scheduler::start(Process& process, std::move_only_function<void()> body) {
  ++process.threads;
  unpark(*fibers_.emplace_back(
      std::make_shared<Fiber>(process, std::make_unique<Stack>(std::move(body)))));
}

void Scheduler::thaw(Process& process) {
  process.is_frozen = false;
  for (auto& event : std::exchange(process.held_back, {})) {
    at(now_ + dice.spread(1us, 1ms), std::move(event));
  }
}

Process& Scheduler::current_process() { return current_->process; }

bool Scheduler::park(Time deadline) {
  SHUFFLED_CHECK(current_ != nullptr);
  Fiber& self = *current_;
  if (deadline != kNever)
    resume_at(std::max(deadline, now_) + dice.spread(1us, 100us), self, false);
  self.stack->leave();
  return self.was_woken;
}

// Who runs first is left to chance, and now and then a thread waits long for a processor.
void Scheduler::unpark(Fiber& fiber) {
  resume_at(now_ + dice.spread(1us, dice.one_in(64) ? Time(20ms) : Time(100us)), fiber, true);
}

void Scheduler::maybe_preempt() {
  if (current_ == nullptr || !dice.one_in(preempts_one_in_)) return;
  unpark(*current_);
  park(kNever);
}

void Scheduler::resume_at(Time time, Fiber& fiber, bool was_woken) {
  at(time, [this, &fiber, wait = fiber.wait, was_woken] { resume(fiber, wait, was_woken); });
}

void Scheduler::resume(Fiber& fiber, std::uint64_t wait, bool was_woken) {
  Process& process = fiber.process;
  if (process.is_dead || wait != fiber.wait) return;
  if (process.is_frozen) {
    process.held_back.emplace_back([=, this, &fiber] { resume(fiber, wait, was_woken); });
    return;
  }
  ++fiber.wait;
  fiber.was_woken = was_woken;
  current_ = &fiber;
  Progress::of_this_thread = fiber.progress;
  fiber.stack->enter();
  fiber.progress = std::exchange(Progress::of_this_thread, nullptr);
  current_ = nullptr;
  if (!fiber.stack->has_ended()) return;
  fiber.stack.reset();
  ++fiber.wait;
  --process.threads;
}

void Scheduler::trace(std::string_view text) {
  digest_ = digest_ * 1099511628211U + checksum_of(bytes_of(text)) + now_.count();
  if (!shows_log_) return;
  std::println("{:11.6f} {:<6} {}", std::chrono::duration<double>(now_).count(),
               current_ != nullptr ? current_->process.name : "", text);
}

void violation(const std::string& what) {
  std::fflush(stdout);
  std::println(stderr, "at {:.6f} s: {}", std::chrono::duration<double>(now()).count(), what);
  ::_exit(1);
}

bool Waiters::wait(Time deadline) {
  Fiber* self = fibers_.emplace_back(scheduler->current());
  // One that was woken must not touch this object, which its waker may have destroyed.
  if (scheduler->park(deadline)) return true;
  std::erase(fibers_, self);
  return false;
}

void Waiters::wake_one() {
  std::erase_if(fibers_, [](const Fiber* fiber) { return fiber->process.is_dead; });
  if (fibers_.empty()) return;
  Fiber* chosen = dice().pick(fibers_);
  std::erase(fibers_, chosen);
  // Its time-out must not come first.
  ++chosen->wait;
  scheduler->unpark(*chosen);
}

void Waiters::wake_all() {
  while (!fibers_.empty()) wake_one();
}

}  // namespace shuffled::sim
