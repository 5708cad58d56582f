#include "daemon/store/sweep.h"

#include <algorithm>

#include "daemon/store/format.h"

namespace shuffled {
namespace {

constexpr std::uint64_t kReadsInSweepSlack = 8;
// Beyond this many times the slack, a read is no straggler.
constexpr std::uint64_t kFarBehindSweep = 4;
// Advice comes in whole steps, so that requests to the disk are large.
constexpr std::uint64_t kSweepStep = kMiB;

}  // namespace

Sweep::Advice Sweep::note_read(Stretch read, std::uint64_t most_ahead) {
  const Lock lock(mutex_);
  slack_ = std::max(slack_, kReadsInSweepSlack * (read.end - read.begin));
  const std::uint64_t lag = front_ - std::min(front_, read.begin);
  if (front_ == 0 || read.begin > front_ + slack_ || lag > kFarBehindSweep * slack_) {
    start_ = front_ = ahead_ = read.end;
    bytes_read_ = 0;
    behind_ = format::aligned(read.begin, kSweepStep);
    return {};
  }
  if (lag > slack_) slack_ = 2 * lag;
  front_ = std::max(front_, read.end);
  const auto whole_steps = [](std::uint64_t offset) { return offset - offset % kSweepStep; };
  const std::uint64_t swept = front_ - start_;
  // A few readers in no order may happen to rise, but they leave wide gaps.
  bytes_read_ += read.end - read.begin;
  if (swept <= slack_ || bytes_read_ < swept / 3 * 2) return {};
  const Advice advice{{std::max(ahead_, front_), whole_steps(front_ + std::min(swept, most_ahead))},
                      {behind_, whole_steps(front_ - slack_)}};
  ahead_ = std::max(ahead_, advice.wanted_soon.end);
  behind_ = std::max(behind_, advice.done_with.end);
  return advice;
}

}  // namespace shuffled
