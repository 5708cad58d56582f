#include "client/cpp/patience.h"

#include <algorithm>
#include <thread>

#include "common/text.h"

namespace shuffled::client {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// A slice that took longer was slept through by this process, which is no fault of the daemon's.
constexpr Patience::Clock::duration kLongestSlice = 500ms;
// A daemon that has been silent for less than this is still answering.
constexpr milliseconds kAnswering = 500ms;
constexpr milliseconds kLeastSilence = 2s;
constexpr Patience::Clock::duration kBack = 1s;
constexpr milliseconds kGrace = 1s;
// Long enough to be no limit, and short enough to count in nanoseconds.
constexpr milliseconds kCentury = std::chrono::years(100);

}  // namespace

Patience::Patience(const Options& options, milliseconds timeout, bool is_shared)
    : options_(options),
      timeout_(std::min(timeout > 0ms ? timeout : options.timeout, kCentury)),
      is_shared_(is_shared) {}

milliseconds Patience::longest_silence() const {
  const milliseconds longest = std::clamp(options_.retry_for, kLeastSilence, kCentury);
  return timeout_ > 0ms ? std::min(longest, timeout_) : longest;
}

Status Patience::note_wait(Clock::duration spent, bool was_heard) {
  const auto no_answer = [this](Code code, milliseconds waited) {
    Failure failure = fail(code, "the daemon at {} did not answer for {}", options_.socket.string(),
                           format_duration(waited));
    failure.error().was_waited_out = true;
    return failure;
  };
  waited_ += std::min(spent, kLongestSlice);
  silent_ = was_heard ? 0s : silent_ + std::min(spent, kLongestSlice);
  if (silent_ >= kLeastSilence) {
    note_absence();
    if (silent_ + (failures_ > 0 ? away_ : 0s) >= std::min(options_.retry_for, kCentury)) {
      return no_answer(Code::kUnavailable, std::max(options_.retry_for, kLeastSilence));
    }
  }
  const milliseconds grace = is_shared_ && silent_ < kAnswering ? kGrace : 0ms;
  return time_left() + grace > 0s ? Status() : no_answer(Code::kDeadlineExceeded, timeout_);
}

bool Patience::wants_sign_of_life() const {
  return silent_ >= (time_left() < kGrace ? 1ms : kAnswering);
}

void Patience::note_absence() {
  if (present() >= kBack) failures_ = 0;
}

void Patience::note_progress(bool is_lasting) {
  waited_ = silent_ = {};
  if (is_lasting) failures_ = 0;
}

bool Patience::pause_after(const Error& error, std::initializer_list<Code> passing) {
  // A request's fault does not pass by waiting, and the daemon has waited for a location already.
  if (error.was_waited_out || !std::ranges::contains(passing, error.code) ||
      error.scope == Scope::kRequest || error.scope == Scope::kLocation) {
    return false;
  }
  away_ = silent_ + (failures_ > 0 ? away_ + std::min(present(), kBack) : 0s);
  silent_ = {};
  const auto pause =
      std::min<Clock::duration>({std::min(options_.retry_for, kCentury) - away_, time_left(),
                                 10ms * (1 << std::min(++failures_, 6))});
  if (pause <= 0s) return false;
  std::this_thread::sleep_for(pause);
  away_ += pause;
  waited_ += pause;
  attempted_at_ = Clock::now();
  return true;
}

Patience::Clock::duration Patience::time_left() const {
  return (timeout_ > 0ms ? timeout_ : kCentury) - waited_;
}

}  // namespace shuffled::client
