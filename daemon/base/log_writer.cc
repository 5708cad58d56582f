#include "daemon/base/log_writer.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

#include "common/posix.h"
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
    std::thread([this] { run(); }).detach();
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void add(std::string_view line) {
    std::unique_lock lock(mutex_);
    if (queued_.size() + line.size() > kMostQueuedBytes) {
      ++dropped_;
      return;
    }
    queued_ += line;
    const std::uint64_t ours = ++lines_added_;
    changed_.notify_all();
    if (is_behind_ || is_writer) return;
    is_behind_ = !changed_.wait_for(lock, 100ms, [&] { return lines_done_ >= ours; });
  }

  void flush() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, 1s, [this] { return lines_done_ == lines_added_; });
  }

 private:
  void run() {
    is_writer = true;
    ::pthread_setname_np(::pthread_self(), "log");
    for (;;) {
      if (const std::size_t dropped = write_queued(); dropped > 0) {
        warning("{} lines of this log were dropped while it was stuck or full", dropped);
      }
    }
  }

  // Returns the number of dropped lines, once there is a chance to report them.
  std::size_t write_queued() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !queued_.empty(); });
    const std::string text = std::exchange(queued_, {});
    const std::uint64_t last = lines_added_;
    lock.unlock();
    const bool is_written = write_all(STDERR_FILENO, bytes_of(text)).has_value();
    lock.lock();
    if (!is_written) dropped_ += last - lines_done_;
    lines_done_ = last;
    if (queued_.empty()) is_behind_ = false;
    changed_.notify_all();
    return is_written ? std::exchange(dropped_, 0) : 0;
  }

  static inline thread_local bool is_writer = false;

  // Guards all below.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  std::uint64_t lines_added_ = 0;
  std::uint64_t lines_done_ = 0;
  std::size_t dropped_ = 0;
  bool is_behind_ = false;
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
