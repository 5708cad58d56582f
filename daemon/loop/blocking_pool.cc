#include "daemon/loop/blocking_pool.h"

#include "daemon/base/progress.h"

namespace shuffled {
namespace {

// A directory that hangs takes no new jobs, so this is enough for every thread on many of them.
constexpr std::size_t kMostStuckThreads = 256;

}  // namespace

struct BlockingPool::Job {
  Job(Loop& on, std::move_only_function<void()> function)
      : loop(on), hold(on.hold()), work(std::move(function)) {}

  // Only the first outcome counts.
  static void conclude(const std::shared_ptr<Job>& job, bool has_finished) {
    job->loop.post([job, has_finished] {
      if (job->concluded == nullptr) return;
      job->has_finished = has_finished;
      std::exchange(job->concluded, nullptr)->notify_all();
    });
  }

  Loop& loop;
  Loop::Hold hold;
  std::move_only_function<void()> work;
  std::optional<Stage::Step> step;
  // These belong to the loop.
  Signal* concluded = nullptr;
  bool has_finished = false;
};

struct BlockingPool::Worker {
  Progress progress;
  std::shared_ptr<Job> job;
  std::uint64_t steps_seen = 0;
  int still_for = 0;
  Suspect* blamed = nullptr;
  bool has_left = false;
  std::optional<Thread> thread;
};

BlockingPool::BlockingPool(std::size_t threads) : size_(threads) {
  const Lock lock(mutex_);
  while (usable_ < size_) add_worker();
}

BlockingPool::~BlockingPool() {
  wait_until_idle();
  // They are joined after the lock is released.
  std::list<Worker> stopping;
  const Lock lock(mutex_);
  is_stopping_ = true;
  has_work_.notify_all();
  stopping.swap(workers_);
}

void BlockingPool::wait_until_idle() {
  const Lock lock(mutex_);
  while (unfinished_ > 0) is_idle_.wait(mutex_);
}

Task<Status> BlockingPool::run(Loop& loop, Flow flow, std::move_only_function<void()> work) {
  Signal concluded(loop);
  const auto job = std::make_shared<Job>(loop, std::move(work));
  job->concluded = &concluded;
  job->step.emplace(queued_);
  {
    const Lock lock(mutex_);
    ++unfinished_;
    queue_.push(flow, job);
  }
  has_work_.notify_one();
  co_await concluded.wait();
  if (job->has_finished) co_return Status();
  co_return fail(Code::kUnavailable, "a disk has not answered within the 'disk_timeout' setting");
}

void BlockingPool::watch(int patience) {
  const Lock lock(mutex_);
  workers_.remove_if([](const Worker& worker) { return worker.has_left; });
  for (Worker& worker : workers_) {
    const std::uint64_t steps = worker.progress.steps;
    const bool is_still = worker.job && steps == std::exchange(worker.steps_seen, steps);
    worker.still_for = is_still ? worker.still_for + 1 : 0;
    if (worker.still_for < patience || worker.progress.is_given_up.exchange(true)) continue;
    worker.blamed = worker.progress.suspect;
    if (worker.blamed != nullptr) ++worker.blamed->stuck_threads;
    --usable_;
    Job::conclude(worker.job, false);
  }
  while (usable_ < size_ && workers_.size() < size_ + kMostStuckThreads) add_worker();
}

void BlockingPool::add_worker() {
  Worker& worker = workers_.emplace_back();
  worker.thread.emplace("disk", [this, &worker] { serve(worker); });
  ++usable_;
}

void BlockingPool::serve(Worker& worker) {
  Progress::of_this_thread = &worker.progress;
  const Lock lock(mutex_);
  while (!worker.progress.is_given_up) {
    while (!is_stopping_ && queue_.empty()) has_work_.wait(mutex_);
    const auto job = queue_.take_first([](const auto& /*job*/) { return true; }).value_or(nullptr);
    if (!job) break;
    worker.job = job;
    next_step_waits_on(nullptr);
    mutex_.unlock();
    job->step.emplace(running_);
    // Destroyed here too, since letting go of a file may block.
    std::exchange(job->work, nullptr)();
    job->step.reset();
    Job::conclude(job, true);
    mutex_.lock();
    worker.job.reset();
    if (worker.blamed != nullptr) --worker.blamed->stuck_threads;
    if (--unfinished_ == 0) is_idle_.notify_all();
  }
  worker.has_left = true;
}

}  // namespace shuffled
