// Whether an operator is draining the node. A file keeps that across restarts, but not reboots.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <mutex>

#include "common/error.h"

namespace shuffled {

// Safe to use from any thread.
class Draining {
 public:
  explicit Draining(std::filesystem::path file);

  bool is_on() const { return is_on_; }
  Status set(bool is_on);
  // Writes the file again if it was deleted.
  Status mend();
  // Tells `watcher` of every change. It replaces the one before.
  void watch(std::function<void()> watcher);

 private:
  Status save(bool is_on) const;

  const std::filesystem::path file_;
  std::atomic<bool> is_on_;
  // Guards the file and watcher_.
  std::mutex mutex_;
  std::function<void()> watcher_ = [] {};
};

}  // namespace shuffled
