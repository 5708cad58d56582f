#include "daemon/loop/blocking_pool.h"

#include <latch>

#include "daemon/base/progress.h"
#include "daemon/loop/test_loop.h"

namespace shuffled::testing {

TEST_CASE("an app's backlog of disk work delays another app by one job") {
  Loop loop("test");
  BlockingPool pool(1);
  std::latch go(1);
  std::string order;
  std::vector<std::future<Status>> jobs;
  for (const char app : std::string("aaaaabb")) {
    jobs.push_back(start_on(loop, pool.compute(loop, app, [&, app] {
      go.wait();
      order += app;
      return Status();
    })));
  }
  for (int turn = 0; turn < 2; ++turn) loop.run_and_wait([] {});
  go.count_down();
  for (auto& job : jobs) must(job.get());
  CHECK((order == "aababaa" || order == "ababaaa"));
}

TEST_CASE("a job that hangs is given up and blamed, and one that is only long is not") {
  Loop loop("test");
  BlockingPool pool(1);
  Suspect disk;
  std::atomic<bool> makes_progress = true;
  std::atomic<int> turns = 0;
  std::atomic<bool> is_released = false;
  auto hung = start_on(loop, pool.compute(loop, 1, [&] {
    for (; !is_released; ++turns) {
      if (makes_progress) next_step_waits_on(&disk);
    }
    return Status();
  }));
  auto behind = start_on(loop, pool.compute(loop, 2, [] { return Status(); }));
  const auto watch = [&] {
    for (int tick = 0; tick < 5; ++tick) {
      for (const int before = turns; turns < before + 2;) std::this_thread::yield();
      pool.watch(3);
    }
  };
  watch();
  CHECK(disk.stuck_threads == 0);
  makes_progress = false;
  watch();
  CHECK(disk.stuck_threads == 1);
  check_error(error_of(hung.get()), Code::kUnavailable, "disk_timeout");
  must(behind.get());
  is_released = true;
  pool.wait_until_idle();
  CHECK(disk.stuck_threads == 0);
}

}  // namespace shuffled::testing
