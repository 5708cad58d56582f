#include "daemon/base/log_writer.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string>

#include "common/posix.h"
#include "common/threads.h"
#include "daemon/base/log.h"

namespace shuffled::log {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostQueuedBytes = 256 * kKiB;

class Writer {
 public:
  Writer() {
    // Signals are the main thread's to take, and it may not have blocked them yet.
    sigset_t all{};
    sigset_t before{};
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    Thread("log", [this] { run(); }).detach();
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void add(std::string_view line) {
    const Lock lock(mutex_);
    if (queued_.size() + line.size() > kMostQueuedBytes) {
      ++dropped_;
      return;
    }
    queued_ += line;
    const std::uint64_t ours = ++lines_added_;
    changed_.notify_all();
    if (is_behind_ || is_writer) return;
    is_behind_ = !wait_for_line(ours, Clock::now() + 100ms);
  }

  void flush() {
    const Lock lock(mutex_);
    wait_for_line(lines_added_, Clock::now() + 1s);
  }

 private:
  bool wait_for_line(std::uint64_t line, Deadline deadline) SHUFFLED_REQUIRES(mutex_) {
    while (lines_done_ < line && changed_.wait(mutex_, deadline)) {
    }
    return lines_done_ >= line;
  }

  void run() {
    is_writer = true;
    for (;;) {
      if (const std::size_t dropped = write_queued(); dropped > 0) {
        warning("{} lines of this log were dropped while it was stuck or full", dropped);
      }
    }
  }

  // Returns the number of dropped lines, once there is a chance to report them.
  std::size_t write_queued() {
    const Lock lock(mutex_);
    while (queued_.empty()) changed_.wait(mutex_);
    const std::string text = std::exchange(queued_, {});
    const std::uint64_t last = lines_added_;
    mutex_.unlock();
    const bool is_written = write_all(STDERR_FILENO, bytes_of(text)).has_value();
    mutex_.lock();
    if (!is_written) dropped_ += last - lines_done_;
    lines_done_ = last;
    if (queued_.empty()) is_behind_ = false;
    changed_.notify_all();
    return is_written ? std::exchange(dropped_, 0) : 0;
  }

  static inline thread_local bool is_writer = false;

  Mutex mutex_;
  Condition changed_;
  std::string queued_ SHUFFLED_GUARDED_BY(mutex_);
  std::uint64_t lines_added_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::uint64_t lines_done_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  std::size_t dropped_ SHUFFLED_GUARDED_BY(mutex_) = 0;
  bool is_behind_ SHUFFLED_GUARDED_BY(mutex_) = false;
};

// Never destroyed, since its thread may be stuck when the process exits.
Writer& writer() {
  static Writer& instance = [] -> Writer& {
    std::atexit([] { writer().flush(); });
    return *new Writer;
  }();
  return instance;
}

}  // namespace

void write_line(std::string_view line) { writer().add(line); }

}  // namespace shuffled::log
