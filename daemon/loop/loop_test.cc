#include "daemon/loop/test_loop.h"

namespace shuffled::testing {
namespace {

using namespace std::chrono_literals;

Task<bool> wait_on(Signal& signal, Clock::duration time) {
  co_return co_await signal.wait_until(Clock::now() + time);
}

Task<const Loop*> current_loop() { co_return Loop::current(); }

Task<std::pair<const Loop*, const Loop*>> visit(Loop& other) {
  const Loop* there = co_await run_on(other, current_loop());
  co_return {there, Loop::current()};
}

Task<int> count_without_waiting(int calls) {
  int count = 0;
  while (count < calls && co_await current_loop() != nullptr) ++count;
  co_return count;
}

}  // namespace

TEST_CASE("each task that waits on a signal has its own deadline") {
  Loop loop("test");
  Signal signal(loop);
  auto patient = start_on(loop, wait_on(signal, 1h));
  CHECK_FALSE(start_on(loop, wait_on(signal, 1ms)).get());
  CHECK(patient.wait_for(0s) == std::future_status::timeout);
  loop.run_and_wait([&] { signal.notify_all(); });
  CHECK(patient.get());
}

TEST_CASE("an alarm that is let go does not ring, even if it is due") {
  Loop loop("test");
  std::string rung;
  std::array<Loop::Alarm, 2> alarms;
  loop.run_and_wait([&] {
    alarms[0] = loop.set_alarm(Clock::now() - 2s, [&] {
      rung += "first";
      alarms[1].reset();
    });
    alarms[1] = loop.set_alarm(Clock::now() - 1s, [&] { rung += "second"; });
  });
  Signal pause(loop);
  start_on(loop, wait_on(pause, 1ms)).get();
  loop.run_and_wait([&] { alarms = {}; });
  CHECK(rung == "first");
}

TEST_CASE("a task runs on another loop, and its caller goes on where it was") {
  Loop here("here");
  Loop there("there");
  CHECK(start_on(here, visit(there)).get() == std::pair<const Loop*, const Loop*>(&there, &here));
}

TEST_CASE("tasks that finish at once do not grow the stack") {
  Loop loop("test");
  CHECK(start_on(loop, count_without_waiting(300'000)).get() == 300'000);
}

}  // namespace shuffled::testing
