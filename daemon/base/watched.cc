#include "daemon/base/watched.h"

#include <algorithm>
#include <deque>
#include <utility>
#include "common/threads.h"

namespace shuffled {
namespace {

// Looks are counted, so that a pause of the process is not blamed on a disk.
constexpr std::chrono::milliseconds kLook{100};

struct Run {
  WatchedJob job;
  Progress progress;
  std::uint64_t steps_seen = 0;
  std::chrono::milliseconds still_for{};
  bool has_finished = false;

  bool is_settled() const { return has_finished || progress.is_given_up; }
};

struct Runs {
  Mutex mutex;
  Condition changed;
  // A run's job and progress are its thread's to use without the lock.
  std::deque<Run> all SHUFFLED_GUARDED_BY(mutex);
};

void work_on(const std::shared_ptr<Runs>& runs, Run& run) {
  Progress::of_this_thread = &run.progress;
  std::exchange(run.job.work, nullptr)();
  const Lock lock(runs->mutex);
  if (run.progress.is_given_up) --run.job.suspect->stuck_threads;
  run.has_finished = !run.progress.is_given_up;
  runs->changed.notify_all();
}

void look_at(Run& run, std::chrono::milliseconds patience) {
  const std::uint64_t steps = run.progress.steps;
  run.still_for = steps == std::exchange(run.steps_seen, steps) ? run.still_for + kLook
                                                                : std::chrono::milliseconds(0);
  if (run.is_settled() || run.still_for < patience) return;
  run.progress.is_given_up = true;
  ++run.job.suspect->stuck_threads;
}

}  // namespace

std::vector<bool> run_watched(std::vector<WatchedJob> jobs, std::chrono::milliseconds patience) {
  const auto runs = std::make_shared<Runs>();
  // They are joined after the lock is released.
  std::deque<Thread> threads;
  const Lock lock(runs->mutex);
  for (WatchedJob& job : jobs) {
    Run& run = runs->all.emplace_back(std::move(job));
    threads.emplace_back("disk", [runs, &run] { work_on(runs, run); });
  }
  for (Deadline look = Clock::now() + kLook; !std::ranges::all_of(runs->all, &Run::is_settled);) {
    if (runs->changed.wait(runs->mutex, look)) continue;
    look = Clock::now() + kLook;
    next_step_waits_on(nullptr);
    for (Run& run : runs->all) look_at(run, patience);
  }
  std::vector<bool> finished(threads.size());
  for (std::size_t i = 0; i < threads.size(); ++i) {
    finished[i] = runs->all[i].has_finished;
    if (!finished[i]) threads[i].detach();
  }
  return finished;
}

}  // namespace shuffled
