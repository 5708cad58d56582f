// Threads, and locks whose use the compiler checks. The simulation links its own.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <utility>

#include "common/clock.h"

#define SHUFFLED_GUARDED_BY(mutex) __attribute__((guarded_by(mutex)))
#define SHUFFLED_REQUIRES(mutex) __attribute__((requires_capability(mutex)))

namespace shuffled {

class [[clang::capability("mutex")]] Mutex {
 public:
  [[clang::acquire_capability]] void lock();
  [[clang::release_capability]] void unlock();

 private:
  friend class Condition;
  std::mutex native_;
};

class [[clang::scoped_lockable]] Lock {
 public:
  explicit Lock(Mutex& mutex) __attribute__((acquire_capability(mutex))) : mutex_(mutex) {
    mutex.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  [[clang::release_capability]] ~Lock() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// It may wake for no reason: test what you wait for, and wait in a loop.
class Condition {
 public:
  // False once the deadline has passed.
  bool wait(Mutex& mutex, Deadline deadline = Deadline::max()) SHUFFLED_REQUIRES(mutex);
  void notify_one();
  void notify_all();

 private:
  std::condition_variable native_;
};

// For state that is read far more than it is changed. Nothing may block while it is held.
class [[clang::capability("mutex")]] SharedMutex {
 private:
  friend class ReadLock;
  friend class WriteLock;
  std::shared_mutex native_;
};

class [[clang::scoped_lockable]] ReadLock {
 public:
  explicit ReadLock(SharedMutex& mutex) __attribute__((acquire_shared_capability(mutex)))
      : lock_(mutex.native_) {}
  [[clang::release_capability]] ~ReadLock() {}

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

class [[clang::scoped_lockable]] WriteLock {
 public:
  explicit WriteLock(SharedMutex& mutex) __attribute__((acquire_capability(mutex)))
      : lock_(mutex.native_) {}
  [[clang::release_capability]] ~WriteLock() {}

 private:
  std::unique_lock<std::shared_mutex> lock_;
};

// Its destructor waits for it to end, unless it was detached.
class Thread {
 public:
  Thread(const std::string& name, std::move_only_function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  void detach();

 private:
  struct Native;
  std::unique_ptr<Native> native_;
};

// Happens once, on one thread, and wakes the others.
class Event {
 public:
  void set() {
    const Lock lock(mutex_);
    is_set_ = true;
    changed_.notify_all();
  }

  // False if the deadline passed first.
  bool wait(Deadline deadline = Deadline::max()) {
    const Lock lock(mutex_);
    while (!is_set_ && changed_.wait(mutex_, deadline)) {
    }
    return is_set_;
  }

 private:
  Mutex mutex_;
  Condition changed_;
  bool is_set_ SHUFFLED_GUARDED_BY(mutex_) = false;
};

inline void sleep_for(Clock::duration time) { Event().wait(Clock::now() + time); }

// Does something on a thread of its own after each interval, until it is destroyed.
class Repeater {
 public:
  Repeater(const std::string& name, Clock::duration interval, std::move_only_function<void()> work)
      : thread_(name, [this, interval, work = std::move(work)] mutable {
          while (!stopped_.wait(Clock::now() + interval)) work();
        }) {}
  ~Repeater() { stopped_.set(); }

 private:
  Event stopped_;
  Thread thread_;
};

}  // namespace shuffled
