// Fetches from several sources at once.
#include <catch2/generators/catch_generators.hpp>

#include "daemon/fetch/test_node.h"

namespace shuffled::testing {
namespace {

// Reads a batch at a time, from the test's thread.
class SteppedFetch {
 public:
  SteppedFetch(TestNode& node, FetchPlan plan) : loop_(node.loops[0]) {
    loop_.run_and_wait([&] { fetch_ = must(Fetch::start(node.fetch_parts(), loop_, plan)); });
  }
  SteppedFetch(const SteppedFetch&) = delete;
  SteppedFetch& operator=(const SteppedFetch&) = delete;
  ~SteppedFetch() {
    loop_.run_and_wait([&] { std::exchange(fetch_, {})->abort(make_error(Code::kCancelled, "")); });
  }

  Result<Cursor> step() { return start_on(loop_, read_one()).get(); }

  Blocks blocks;

 private:
  Task<Result<Cursor>> read_one() {
    const auto batch = co_await fetch_->next();
    SHUFFLED_CO_TRY(batch);
    add_pieces(blocks, batch->layout, batch->space->buffer().bytes);
    fetch_->release(batch->space);
    co_return batch->layout.next;
  }

  Loop& loop_;
  std::shared_ptr<Fetch> fetch_;
};

struct ThreeSources {
  FetchPlan plan(std::size_t block_size, std::uint32_t partitions, bool any_order) {
    std::vector<Location> locations;
    for (TestNode& source : sources) {
      source.publish(0, std::vector(partitions, block_size));
      locations.push_back(source.location);
    }
    FetchPlan made = reader.plan_for(locations, 1, {0, partitions}, reader.open_window(2 * kMiB));
    made.any_order = any_order;
    made.retry_for = 10min;
    return made;
  }

  std::array<TestNode, 3> sources;
  TestNode reader{{.silence = 10min}};
};

}  // namespace

TEST_CASE_METHOD(ThreeSources, "later sources are pulled whole while the first has not answered") {
  const FetchPlan in_order = plan(100 * kKiB, 1, false);
  const Freeze freeze(sources[0]);
  const SteppedFetch fetch(reader, in_order);
  CHECK(eventually([&] {
    return sources[1].counters.served_bytes + sources[2].counters.served_bytes == 200 * kKiB;
  }));
}

TEST_CASE_METHOD(ThreeSources, "in any order, a frozen source holds up no other") {
  const std::size_t size = GENERATE(100'000, 700'000);
  constexpr std::uint32_t kPartitions = 8;
  const FetchPlan unordered = plan(size, kPartitions, true);
  std::optional<Freeze> freeze(sources[0]);
  SteppedFetch fetch(reader, unordered);
  Cursor last;
  const auto read_until = [&](std::size_t blocks) {
    while (fetch.blocks.size() < blocks || last.offset > 0) {
      const Cursor next = must(fetch.step());
      // A block is finished before another source has its turn, and a small one is never cut.
      CHECK((last.offset == 0 || (last < next && next <= Cursor{last.map_index + 1, 0, 0})));
      CHECK((next.offset == 0 || size > kBatchSize));
      last = next;
    }
  };
  read_until(2 * kPartitions);
  CHECK(fetch.blocks.begin()->first.first == 1);
  freeze.reset();
  read_until(3 * kPartitions);
  for (const auto& [block, bytes] : fetch.blocks) {
    CHECK((bytes == block_for(0, block.second, size)));
  }
}

TEST_CASE_METHOD(ThreeSources, "in any order, the source that was left inside a block goes first") {
  FetchPlan resumed = plan(100'000, 1, true);
  resumed.sources[0].resume_at = {1, 0, 0};
  resumed.sources[2].resume_at = {2, 0, kMaxPieceBytes};
  {
    SteppedFetch fetch(reader, resumed);
    CHECK((must(fetch.step()) == Cursor{3, 0, 0}));
    CHECK((must(fetch.step()) == Cursor{2, 0, 0}));
    const std::string block = block_for(0, 0, 100'000);
    CHECK((fetch.blocks == Blocks{{{1, 0}, block}, {{2, 0}, block.substr(kMaxPieceBytes)}}));
  }
  resumed.sources[1].resume_at = {1, 0, kMaxPieceBytes};
  check_error(error_of(check_plan(resumed)), Code::kInvalidArgument, "2 sources are to go on");
  resumed.sources[1].resume_at = {3, 0, 0};
  check_error(error_of(check_plan(resumed)), Code::kInvalidArgument, "outside its source");
}

TEST_CASE_METHOD(ThreeSources, "in any order, a time-out names the source that is late") {
  FetchPlan hasty = plan(10, 1, true);
  hasty.timeout = 2s;
  const Freeze freeze(sources[1]);
  SteppedFetch fetch(reader, hasty);
  for (int source = 0; source < 2; ++source) must(fetch.step());
  const Error late = error_of(fetch.step());
  CHECK((late.code == Code::kDeadlineExceeded && late.location == sources[1].location));
}

}  // namespace shuffled::testing
