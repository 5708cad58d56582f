// Lets a watchdog tell a thread that hangs from one that is busy, and say on what.
#pragma once

#include <atomic>
#include <cstdint>

namespace shuffled {

// Something that a system call or a page fault can hang on.
struct Suspect {
  std::atomic<int> stuck_threads = 0;
};

// Written by one thread, and read by the watchdog.
struct Progress {
  std::atomic<std::uint64_t> steps = 0;
  std::atomic<Suspect*> suspect = nullptr;
  // The watchdog sets this one.
  std::atomic<bool> is_given_up = false;

  // Null on a thread that nobody watches.
  static inline thread_local Progress* of_this_thread = nullptr;
};

// Call it before each step that may block. It is cheap enough for every block that is read.
inline void next_step_waits_on(Suspect* suspect) {
  Progress* progress = Progress::of_this_thread;
  if (progress == nullptr) return;
  progress->suspect.store(suspect, std::memory_order_relaxed);
  progress->steps.store(progress->steps.load(std::memory_order_relaxed) + 1,
                        std::memory_order_relaxed);
}

}  // namespace shuffled
