// The one rule for when a peer is away. One that is heard from is not, however long its queue.
#pragma once

#include <chrono>
#include <optional>

#include "common/clock.h"
#include "common/error.h"

namespace shuffled {

// Whoever waits for a peer looks up this often.
inline constexpr std::chrono::milliseconds kBeat{250};

// The same for all who ask at about the same time, so that a loop is woken once for them.
Deadline next_beat();

// Unset for one attempt, which lasts as long as its connection does.
using RetryFor = std::optional<std::chrono::milliseconds>;

// How long one request has waited for a peer that is away.
class Patience {
 public:
  explicit Patience(RetryFor retry_for) : retry_for_(retry_for) {}

  // Call it at each beat of a wait. It fails once the peer has been silent for too long.
  Status beat(bool was_heard);
  // After an attempt has failed. If it returns true, try again at the next beat.
  bool allows_retry(const Error& error);

 private:
  Clock::duration lap();

  RetryFor retry_for_;
  Clock::time_point last_lap_ = Clock::now();
  // Before the present silence.
  Clock::duration away_{};
  Clock::duration silent_{};
  // Since the last failed attempt.
  Clock::duration present_{};
};

// Whether it says only that the node, or what it held, is not at that address now.
bool is_absence(const Error& error);

}  // namespace shuffled
