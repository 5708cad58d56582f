#include "daemon/peer/patience.h"

#include <algorithm>
#include <utility>

#include "common/text.h"

namespace shuffled {

using namespace std::chrono_literals;

Deadline next_beat() { return Deadline((Clock::now().time_since_epoch() / kBeat + 1) * kBeat); }

Status Patience::beat(bool was_heard) {
  // A healthy peer can take this long to answer a ping or a handshake.
  constexpr std::chrono::milliseconds kLeastSilence = 2s;
  const Clock::duration passed = lap();
  silent_ = was_heard ? 0s : silent_ + passed;
  // One that is back for long is forgiven, and one that keeps failing is not.
  if (was_heard) present_ += passed;
  if (present_ > retry_for_) away_ = {};
  if (!retry_for_ || silent_ < kLeastSilence || away_ + silent_ < *retry_for_) return {};
  return fail(Code::kUnavailable, "it has not answered for {}",
              format_duration(std::max(*retry_for_, kLeastSilence)));
}

bool Patience::allows_retry(const Error& error) {
  away_ += std::exchange(silent_, {}) + lap();
  present_ = {};
  const bool may_pass = error.scope == Scope::kLocation && (error.code == Code::kUnavailable ||
                                                            error.code == Code::kResourceExhausted);
  return may_pass && retry_for_ > 0ms && away_ < *retry_for_;
}

// Capped, so that a pause of our own is not blamed on the peer.
Clock::duration Patience::lap() {
  const Clock::time_point now = Clock::now();
  return std::min<Clock::duration>(now - std::exchange(last_lap_, now), 2 * kBeat);
}

bool is_absence(const Error& error) {
  return error.scope == Scope::kLocation &&
         (error.code == Code::kUnavailable || error.code == Code::kDataLoss);
}

}  // namespace shuffled
