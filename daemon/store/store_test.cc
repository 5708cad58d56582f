#include <catch2/catch_get_random_seed.hpp>
#include <random>
#include <thread>

#include "daemon/store/test_store.h"

namespace shuffled::testing {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

TEST_CASE("random outputs read back as a model says, through any range and batch size") {
  INFO("rerun with --rng-seed " << Catch::getSeed());
  std::mt19937 random(Catch::getSeed());
  TestStore test(3);
  test.options.max_mappings = 2;
  constexpr std::uint32_t kPartitions = 60;
  std::vector<std::vector<std::string>> model(40, std::vector<std::string>(kPartitions));
  for (std::uint64_t map = 0; map < model.size(); ++map) {
    const auto writer = test.begin(map, kPartitions);
    std::uint64_t size = 0;
    // From empty to dense, and crowded into a few partitions or spread over all.
    const std::uint32_t spread = 1 + random() % kPartitions;
    const std::uint32_t first = random() % kPartitions;
    for (std::uint32_t piece = 0; piece < map * 4; ++piece) {
      const std::uint32_t partition = (first + random() % spread) % kPartitions;
      const std::string bytes =
          block_for(map, piece, random() % 20 == 0 ? random() % 200'000 : random() % 300);
      must(append(*writer, partition, bytes));
      model[map][partition] += bytes;
      size += bytes.size();
    }
    must(writer->commit({}, size));
  }
  for (int round = 0; round < 200; ++round) {
    if (round == 100) test.reopen();
    const std::uint32_t begin = random() % kPartitions;
    const auto end = static_cast<std::uint32_t>(
        begin + 1 + (round % 2 == 0 ? 0 : random() % (kPartitions - begin)));
    std::vector<std::uint64_t> maps(1 + random() % 50);
    Blocks expected;
    for (std::uint32_t index = 0; index < maps.size(); ++index) {
      maps[index] = random() % model.size();
      for (std::uint32_t p = begin; p < end; ++p) {
        if (!model[maps[index]][p].empty()) expected[{index, p}] = model[maps[index]][p];
      }
    }
    REQUIRE((must(test.read(maps, {begin, end}, kMinBatchBytes + random() % 300'000)) == expected));
  }
  for (const fs::path& directory : test.options.directories) {
    CHECK(segments_in(directory).size() == 1);
  }
}

TEST_CASE("a commit can be repeated, and the first token wins") {
  const TestStore test;
  const format::CommitToken first{std::byte{1}};
  const auto winner = test.begin(7, 1);
  const auto loser = test.begin(7, 2);
  must(append(*winner, 0, block_for(7, 0, 5)));
  must(append(*loser, 0, "another attempt"));
  check_error(error_of(test.read({7}, {0, 1})), Code::kNotFound, "map 7");
  check_error(error_of(test.begin(7, 1)->commit(first, 5)), Code::kAborted, "publish it again");

  CHECK(must(winner->commit(first, 5)).is_ours);
  CHECK(must(test.begin(7, 1)->commit(first, 5)).is_ours);
  const Committed lost = must(loser->commit({std::byte{2}}, 15));
  CHECK((!lost.is_ours && lost.size == 5 && lost.partition_count == 1));
  CHECK(test.serves(7, 5));
}

TEST_CASE("of attempts that race for a map id, exactly one wins and is read") {
  TestStore test(2);
  std::vector<std::atomic<int>> wins(50);
  std::vector<std::size_t> sizes(wins.size());
  in_parallel(6, [&](std::size_t thread) {
    for (std::uint64_t map = 0; map < wins.size(); ++map) {
      const auto writer = test.begin(map, 1);
      must(append(*writer, 0, block_for(map, 0, 100 + thread)));
      const Committed committed =
          must(writer->commit({static_cast<std::byte>(thread)}, 100 + thread));
      if (committed.is_ours && ++wins[map] == 1) sizes[map] = committed.size;
      expect(test.serves(map, committed.size), "the winner's bytes");
    }
  });
  test.reopen();
  for (std::uint64_t map = 0; map < wins.size(); ++map) {
    CHECK((wins[map] == 1 && test.serves(map, sizes[map])));
  }
}

TEST_CASE("an abandoned output leaves nothing behind") {
  const TestStore test;
  must(append(*test.begin(0, 1), 0, "abandoned"));
  CHECK(test.segments().empty());
  CHECK(test.store->registry().snapshot().empty());
  CHECK(test.budget.used() == 0);

  test.publish(1, {10});
  const auto size = fs::file_size(test.segments().at(0));
  must(append(*test.begin(2, 1), 0, block_for(2, 0, kMiB)));
  CHECK(fs::file_size(test.segments().at(0)) == size);
  test.publish(2, {20});
  CHECK((test.serves(1, 10) && test.serves(2, 20)));
}

TEST_CASE("a full segment is followed by a new one") {
  TestStore test;
  for (std::uint64_t map = 0; map <= format::kCommitSlots; ++map) test.publish(map, {1});
  CHECK(test.segments().size() == 2);
  test.reopen();
  CHECK((test.serves(0, 1) && test.serves(format::kCommitSlots - 1, 1) &&
         test.serves(format::kCommitSlots, 1)));
}

TEST_CASE("removal fails open publishes, frees everything, and lets the id be used again") {
  TestStore test;
  test.publish(0, {1000});
  auto open = test.begin(1, 1);
  must(append(*open, 0, "late"));
  CHECK(must(test.store->remove(test.app, ShuffleId{99})).outputs == 0);
  CHECK(must(test.store->remove(test.app, test.shuffle)).bytes == 1000);
  check_error(error_of(open->commit({}, 4)), Code::kAborted, "removed");
  open.reset();
  CHECK(test.segments().empty());
  CHECK(test.budget.used() == 0);
  test.publish(0, {7});
  test.reopen();
  CHECK(test.serves(0, 7));
}

TEST_CASE("a retry does not bring back what was removed after its first attempt") {
  TestStore test;
  const auto now = [] { return Removal::now({}, {}).unix_micros; };
  const auto retry = [&](ShuffleId shuffle, std::uint64_t first_attempt) {
    return test.store->begin_output(test.app, 1000, {shuffle, MapId{0}, 1}, first_attempt);
  };
  const std::uint64_t before = now();
  must(test.store->remove(test.app, test.shuffle));
  test.reopen();
  const Error refusal = error_of(retry(test.shuffle, before));
  check_error(refusal, Code::kAborted, "removed");
  CHECK(refusal.scope == Scope::kRequest);
  CHECK(test.store->registry().snapshot().empty());
  CHECK(retry(test.shuffle, now() + 1).has_value());
  CHECK(retry(ShuffleId{99}, before).has_value());
  must(test.store->remove(test.app, std::nullopt));
  CHECK_FALSE(retry(ShuffleId{99}, before).has_value());
}

TEST_CASE("a restart finishes a removal that a crash cut short, and spares what came after") {
  TestStore test;
  test.publish(0, {10});
  const fs::path segment = test.segments().at(0);
  const std::string bytes = must(read_file(segment));
  must(test.store->remove(test.app, test.shuffle));
  write_file(segment, bytes);
  test.publish(1, {20});
  test.reopen();
  check_error(error_of(test.read({0}, {0, 1})), Code::kNotFound, "map 0");
  CHECK(test.serves(1, 20));
  test.store->sweep(Clock::now());
  CHECK_FALSE(fs::exists(segment));
}

TEST_CASE("a directory that was away does not bring back what was removed meanwhile") {
  TestStore test(2);
  test.publish(0, {10});
  test.publish(1, {10});
  const fs::path away = test.options.directories.back();
  test.options.directories.pop_back();
  test.reopen();
  must(test.store->remove(test.app, test.shuffle));
  test.options.directories.push_back(away);
  test.reopen();
  CHECK(test.store->registry().snapshot().empty());
}

TEST_CASE("the file of removals stays bounded, and keeps the latest") {
  const TempDirectory root;
  for (std::uint64_t id = 0; id < 3000; ++id) {
    must(append_removal(root / "removed", {"app", id, std::vector<std::uint64_t>(40, id)}));
  }
  CHECK(fs::file_size(root / "removed") + fs::file_size(root / "removed.old") < kMiB + kKiB);
  const std::vector<Removal> kept = read_removals(root / "removed");
  REQUIRE(kept.size() > 700);
  for (std::size_t back = 0; back < kept.size(); ++back) {
    CHECK(kept[kept.size() - 1 - back].segment_ids == std::vector<std::uint64_t>(40, 2999 - back));
  }
}

TEST_CASE("readers and writers that race with removal get whole outputs or an error") {
  const TestStore test(2);
  std::atomic<int> served = 0;
  in_parallel(5, [&](std::size_t thread) {
    for (std::uint64_t step = 0; step < 200; ++step) {
      const std::uint64_t map = step * 5 + thread;
      if (thread == 0 && step % 10 == 0) must(test.store->remove(test.app, std::nullopt));
      const auto writer = test.begin(map, 1);
      const auto committed = append(*writer, 0, block_for(map, 0, 5000)).and_then([&] {
        return writer->commit({}, 5000);
      });
      expect(committed || committed.error().code == Code::kAborted, "a commit or an abort");
      const auto blocks = test.read({map}, {0, 1});
      expect(blocks ? blocks->at({0, 0}) == block_for(map, 0, 5000)
                    : blocks.error().code == Code::kNotFound,
             "the block or nothing");
      if (blocks) ++served;
    }
  });
  CHECK(served > 0);
  must(test.store->remove(test.app, std::nullopt));
  CHECK(test.segments().empty());
  CHECK(test.budget.used() == 0);
}

TEST_CASE("a commit that races with removal is refused, or counted by the removal") {
  const TestStore test;
  constexpr std::size_t kWriters = 8;
  constexpr std::uint64_t kMaps = 16'000;
  std::atomic<std::uint64_t> next_map = 0;
  std::atomic<std::uint64_t> committed = 0;
  std::uint64_t removed = 0;
  const auto remove = [&] { removed += must(test.store->remove(test.app, std::nullopt)).outputs; };
  in_parallel(kWriters + 1, [&](std::size_t thread) {
    if (thread == kWriters) {
      // Waking up takes the core from a writer at any point of its commit.
      for (; next_map < kMaps; std::this_thread::sleep_for(100us)) {
        if (committed > removed) remove();
      }
      return;
    }
    for (std::uint64_t map = next_map++; map < kMaps; map = next_map++) {
      const auto outcome = test.begin(map, 1)->commit({}, 0);
      if (outcome || outcome.error().code != Code::kAborted) ++committed;
    }
  });
  remove();
  CHECK(removed > 0);
  CHECK(removed == committed);
  CHECK(test.segments().empty());
  CHECK(test.budget.used() == 0);
}

TEST_CASE("the same name under another owner is another app") {
  TestStore test;
  test.publish(0, {10});
  test.app = must(AppKey::make("etl", "hunter2", 1000));
  check_error(error_of(test.read({0}, {0, 1})), Code::kNotFound, "another owner or secret");
  test.publish(0, {20});
  test.reopen();
  test.app = must(AppKey::make("etl", "hunter2", 2000));
  CHECK(test.serves(0, 20));
  test.app = must(AppKey::make("etl", "", 2000));
  CHECK(must(test.store->remove(test.app, std::nullopt)).outputs == 0);
  test.app = must(AppKey::make("etl", "", 1000));
  CHECK(test.serves(0, 10));
}

TEST_CASE("an idle app expires at its own timeout, which a restart keeps") {
  TestStore test;
  {
    const Registry::Pin pin = must(test.store->registry().pin(test.app, 0, 2h));
    test.publish(0, {10});
    test.store->sweep(Clock::now() + 100h);
    CHECK(test.serves(0, 10));
    CHECK(must(test.store->registry().pin({"other", Uid{1}}, 0, 24h * 100)).idle_timeout() ==
          test.options.idle_timeouts.longest);
  }
  test.reopen();
  test.store->sweep(Clock::now() + 119min);
  CHECK(test.segments().size() == 1);
  test.store->sweep(Clock::now() + 121min);
  CHECK(test.segments().empty());
}

}  // namespace shuffled::testing
