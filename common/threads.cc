#include "common/threads.h"

#include <pthread.h>

#include <thread>

namespace shuffled {

[[clang::no_thread_safety_analysis]] void Mutex::lock() { native_.lock(); }
[[clang::no_thread_safety_analysis]] void Mutex::unlock() { native_.unlock(); }

bool Condition::wait(Mutex& mutex, Deadline deadline) {
  std::unique_lock lock(mutex.native_, std::adopt_lock);
  bool has_time = true;
  if (deadline == Deadline::max()) {
    native_.wait(lock);
  } else {
    has_time = native_.wait_until(lock, deadline) == std::cv_status::no_timeout;
  }
  lock.release();
  return has_time;
}

void Condition::notify_one() { native_.notify_one(); }
void Condition::notify_all() { native_.notify_all(); }

struct Thread::Native {
  std::jthread thread;
};

Thread::Thread(const std::string& name, std::move_only_function<void()> body)
    : native_(std::make_unique<Native>(std::jthread(std::move(body)))) {
  ::pthread_setname_np(native_->thread.native_handle(), name.c_str());
}

Thread::~Thread() = default;

void Thread::detach() { native_->thread.detach(); }

}  // namespace shuffled
