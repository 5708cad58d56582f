#include "daemon/store/sweep.h"

#include <catch2/generators/catch_generators.hpp>

#include "daemon/store/test_store.h"

namespace shuffled::testing {
namespace {

constexpr std::uint64_t kSweptRun = 130'000;
constexpr std::uint64_t kSweptRuns = 1000;

Sweep::Stretch run_of(std::uint64_t partition) {
  return {partition * kSweptRun, (partition + 1) * kSweptRun};
}

}  // namespace

TEST_CASE("readers in about their order are read ahead of once, and lose nothing to eviction") {
  Sweep sweep;
  std::uint64_t ahead = 0;
  std::uint64_t behind = 0;
  for (std::uint64_t turn = 0; turn < kSweptRuns; ++turn) {
    // Each eight come backwards.
    const auto [wanted, done] = sweep.note_read(run_of(turn ^ 7), 4 * kMiB);
    if (wanted.begin < wanted.end) {
      CHECK((ahead == 0 || wanted.begin == ahead));
      CHECK(wanted.end <= run_of(turn | 7).end + 4 * kMiB);
      ahead = wanted.end;
    }
    if (done.begin < done.end) {
      CHECK(done.begin == std::max(behind, kMiB));
      CHECK(done.end <= run_of(turn & ~7ULL).begin);
      behind = done.end;
    }
  }
  CHECK(ahead > kSweptRuns * kSweptRun + 2 * kMiB);
  CHECK(behind > kSweptRuns * kSweptRun - 4 * kMiB);
}

TEST_CASE("a straggler, or one large partition, keeps eviction at a distance from then on") {
  Sweep sweep;
  for (std::uint64_t partition = 0; partition < 100; ++partition) {
    sweep.note_read(run_of(partition), 4 * kMiB);
  }
  SECTION("straggler") { sweep.note_read(run_of(50), 4 * kMiB); }
  SECTION("large") { sweep.note_read({run_of(100).begin, run_of(108).end}, 4 * kMiB); }
  std::uint64_t behind = 0;
  for (std::uint64_t partition = 100; partition < kSweptRuns; ++partition) {
    const auto done = sweep.note_read(run_of(partition), 4 * kMiB).done_with;
    if (done.begin >= done.end) continue;
    behind = done.end;
    CHECK(behind <= run_of(partition - 50).begin);
  }
  CHECK(behind > run_of(800).begin);
}

TEST_CASE("readers in no order, or with long ranges, get no advice that would cost reads") {
  Sweep scattered;
  const std::uint64_t stride = GENERATE(7, 377);
  for (std::uint64_t turn = 0; turn < kSweptRuns; ++turn) {
    const auto [wanted, done] = scattered.note_read(run_of(turn * stride % kSweptRuns), 4 * kMiB);
    CHECK((wanted.begin >= wanted.end && done.begin >= done.end));
  }
  // Each of these takes many batches, so the last few may still be at work.
  Sweep wide;
  constexpr std::uint64_t kRange = 5 * kMiB;
  for (std::uint64_t begin = 0; begin < 20 * kRange; begin += kRange) {
    const auto done = wide.note_read({begin, begin + kRange}, 4 * kMiB).done_with;
    CHECK((done.begin >= done.end || done.end + 7 * kRange <= begin));
  }
}

}  // namespace shuffled::testing
