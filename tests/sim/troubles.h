// What has been wrong with one machine, and when. It is all that can excuse a failure.
#pragma once

#include <algorithm>
#include <vector>

#include "tests/sim/scheduler.h"

namespace shuffled::sim {

// They combine as bits.
enum Trouble : unsigned {
  kCutOff = 1U << 0U,
  kDown = 1U << 1U,
  kFrozen = 1U << 2U,
  kDiskSlow = 1U << 3U,
  kDiskHung = 1U << 4U,
  kDiskFailing = 1U << 5U,
  // The daemon has left a directory or a segment out, until its next start.
  kImpaired = 1U << 6U,
  // Files were not written or did not last, or their times are wrong.
  kForgetful = 1U << 7U,

  kDiskUnusable = kDiskHung | kDiskFailing | kImpaired,
  kAnyTrouble = ~0U,
};

class Troubles {
 public:
  void note(Trouble kind, Time until) { all_.emplace_back(kind, now(), until); }

  // For one that was noted with no end.
  void end(Trouble kind) {
    for (Span& span : all_) {
      if (span.kind == kind) span.until = std::min(span.until, now());
    }
  }

  bool had(unsigned kinds, Time since, Time until = now()) const {
    return std::ranges::any_of(all_, [&](const Span& span) {
      return (span.kind & kinds) != 0 && span.from <= until && span.until >= since;
    });
  }
  bool has(unsigned kinds) const { return had(kinds, now()); }

  // A connection that is dead, or a directory that is set aside, outlasts its cause by this long.
  bool can_explain_failure_since(Time since) const { return had(kAnyTrouble, since - 5s); }

 private:
  struct Span {
    Trouble kind;
    Time from;
    Time until;
  };

  std::vector<Span> all_;
};

}  // namespace shuffled::sim
