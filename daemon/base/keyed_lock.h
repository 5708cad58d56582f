#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "common/threads.h"
#include "daemon/base/progress.h"

namespace shuffled {

// A mutex for each key, so that a holder that hangs on a disk stops only those with the same key.
template <typename Key>
class KeyedLock {
  using Holders = std::map<Key, const Progress*>;

 public:
  // False if the lock was not taken, because its holder has been given up as hung.
  class Held {
   public:
    Held(KeyedLock& lock, const Key& key) : lock_(lock) {
      const Lock guard(lock.mutex_);
      for (;;) {
        const auto [entry, is_ours] = lock.holders_.try_emplace(key, Progress::of_this_thread);
        if (is_ours) entry_ = entry;
        if (is_ours || (entry->second != nullptr && entry->second->is_given_up)) return;
        next_step_waits_on(nullptr);
        lock.released_.wait(lock.mutex_, Clock::now() + std::chrono::milliseconds(200));
      }
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      if (!entry_) return;
      const Lock guard(lock_.mutex_);
      lock_.holders_.erase(*entry_);
      lock_.released_.notify_all();
    }

    explicit operator bool() const { return entry_.has_value(); }

   private:
    KeyedLock& lock_;
    std::optional<typename Holders::iterator> entry_;
  };

  [[nodiscard]] Held hold(const Key& key) { return {*this, key}; }

 private:
  Mutex mutex_;
  Condition released_;
  Holders holders_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
