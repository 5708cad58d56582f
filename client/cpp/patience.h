// How long one operation waits, and how often it tries again: docs/client-contract.md, "Waiting".
#pragma once

#include <chrono>
#include <initializer_list>

#include "client/cpp/client.h"

namespace shuffled::client {

// For one thread at a time. The options must outlive it.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;

  // A `timeout` above 0 replaces the client's. With `is_shared`, the daemon is given it too.
  explicit Patience(const Options& options, std::chrono::milliseconds timeout = {},
                    bool is_shared = false);

  // 0 means no limit.
  std::chrono::milliseconds timeout() const { return timeout_; }
  // For a wait that cannot be cut into slices.
  std::chrono::milliseconds longest_silence() const;

  // Call it after each slice of a wait. It fails once the time has run out.
  Status note_wait(Clock::duration spent, bool was_heard);
  bool wants_sign_of_life() const;
  void note_life() { silent_ = {}; }
  // It is a new one, with time of its own, if the daemon had been back for a while.
  void note_absence();
  // Progress that a failure would undo earns no new time for retries.
  void note_progress(bool is_lasting);

  // Sleeps and returns true if another attempt is due.
  bool pause_after(const Error& error, std::initializer_list<Code> passing = {
                                           Code::kUnavailable, Code::kResourceExhausted});

  template <typename Attempt>
  auto retry(Attempt attempt) {
    for (;;) {
      auto result = attempt();
      if (result || !pause_after(result.error())) return result;
    }
  }

 private:
  Clock::duration time_left() const;
  Clock::duration present() const { return Clock::now() - attempted_at_ - silent_; }

  const Options& options_;
  std::chrono::milliseconds timeout_;
  bool is_shared_;
  // Since the last progress, since the daemon was heard, and in this absence before that.
  Clock::duration waited_{};
  Clock::duration silent_{};
  Clock::duration away_{};
  int failures_ = 0;
  Clock::time_point attempted_at_;
};

}  // namespace shuffled::client
