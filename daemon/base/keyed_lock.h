#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "daemon/base/progress.h"

namespace shuffled {

// A mutex for each key, so that a holder that hangs on a disk stops only those with the same key.
template <typename Key>
class KeyedLock {
 public:
  class Held {
   public:
    Held(KeyedLock& lock, const Key& key) : lock_(lock) {
      next_step_waits_on(nullptr);
      std::unique_lock guard(lock.mutex_);
      lock.released_.wait(guard, [&] { return !lock.held_.contains(key); });
      entry_ = lock.held_.insert(key).first;
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const std::scoped_lock guard(lock_.mutex_);
      lock_.held_.erase(entry_);
      lock_.released_.notify_all();
    }

   private:
    KeyedLock& lock_;
    std::set<Key>::iterator entry_;
  };

  [[nodiscard]] Held hold(const Key& key) { return {*this, key}; }

 private:
  // Guards held_.
  std::mutex mutex_;
  std::condition_variable released_;
  std::set<Key> held_;
};

}  // namespace shuffled
