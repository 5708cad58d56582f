// Crashes and damage, through the C++ client and real daemons.
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "tests/system/test_daemon.h"

namespace shuffled::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kFirstDataByte = 64 * kKiB;
// A write of this size waits for the daemon to store a part of it.
constexpr std::size_t kMoreThanIsBuffered = 20 * kMiB;

}  // namespace

TEST_CASE("after kill -9 in mid-publish, every acknowledged output is served and no partial one") {
  TestDaemon source;
  const TestDaemon reader;
  const client::Client reading = reader.connect({.retry_for = 0s});
  const std::vector<std::size_t> sizes{700'000, 0, 5, 900'000};
  std::vector acknowledged{publish(source.connect(), 0, sizes)};
  std::atomic<std::uint64_t> next_map = 1;
  for (int round = 0; round < 4; ++round) {
    must(fetch_all(reading, acknowledged, sizes));
    const client::Client writing = source.connect({.retry_for = 0s});
    const MapId unfinished{next_map++};
    const auto half_done = must(writing.publish(kApp, kShuffle, unfinished, 1));
    must(half_done->write(0, bytes_of(block_for(0, 0, kMoreThanIsBuffered))));

    std::mutex mutex;
    std::vector<std::uint64_t> interrupted;
    const std::size_t enough = acknowledged.size() + 6;
    in_parallel(5, [&](std::size_t thread) {
      if (thread == 0) {
        eventually([&] {
          const std::scoped_lock lock(mutex);
          return acknowledged.size() >= enough;
        });
        source.kill();
        return;
      }
      for (;;) {
        const std::uint64_t map = next_map++;
        try {
          const Output output = publish(writing, map, sizes);
          const std::scoped_lock lock(mutex);
          acknowledged.push_back(output);
        } catch (const std::runtime_error&) {
          const std::scoped_lock lock(mutex);
          interrupted.push_back(map);
          return;
        }
      }
    });
    REQUIRE(acknowledged.size() >= enough);
    source.start();

    CHECK(must(fetch_all(reading, acknowledged, sizes)) == acknowledged.size() * sizes.size());
    const Location& location = acknowledged[0].location;
    check_error(error_of(fetch_all(reading, {{location, unfinished}}, {0})), Code::kNotFound,
                "never committed");
    check_error(error_of(half_done->commit()), Code::kAborted, "publish it again");
    // A commit whose answer was lost may have taken effect, but only whole.
    for (const std::uint64_t map : interrupted) {
      const auto fetched = fetch_all(reading, {{location, MapId{map}}}, sizes);
      CHECK((fetched ? *fetched == sizes.size() : fetched.error().code == Code::kNotFound));
    }
  }
}

TEST_CASE("a fetch resumes in the middle of a block when either daemon restarts") {
  TestDaemon source;
  TestDaemon reader;
  const std::vector<std::size_t> sizes{24 * kMiB, 100};
  const Output output = publish(source.connect(), 0, sizes);
  BlockChecker checker(
      start_fetch(reader.connect({.window_size = kMiB, .retry_for = 60s}), {output}, {0, 2}),
      sizes);
  for (TestDaemon* victim : {&source, &reader}) {
    for (int step = 0; step < 20; ++step) REQUIRE(must(checker.step()));
    victim->kill();
    auto restarted = std::async(std::launch::async, [victim] { victim->start(); });
    for (int step = 0; step < 20; ++step) REQUIRE(must(checker.step()));
    restarted.get();
  }
  CHECK(must(checker.finish()) == 2);
}

TEST_CASE("a source that was down when it was read ahead is tried again in its turn") {
  const TestDaemon first;
  TestDaemon second;
  const std::vector<std::size_t> sizes{8 * kMiB};
  const std::vector outputs{publish(first.connect(), 0, sizes),
                            publish(second.connect(), 1, sizes)};
  second.kill();
  const client::Client client = first.connect({.window_size = 4 * kMiB, .retry_for = 0s});
  // The small first source leaves room to read ahead, and the reader holds up the rest.
  const Output small = publish(first.connect(), 2, {10});
  const auto fetcher = must(client.fetch({kApp,
                                          kShuffle,
                                          {0, 1},
                                          {{small.location, {small.map_id}},
                                           {outputs[0].location, {MapId{0}}},
                                           {outputs[1].location, {MapId{1}}}}}));
  REQUIRE(eventually([&] {
    const auto peers = must(client.peers());
    return peers.peers_size() == 1 && !peers.peers(0).last_error().empty();
  }));
  second.start();
  std::string fetched;
  while (const client::Chunk* chunk = must(fetcher->next())) fetched += text_of(chunk->data);
  CHECK((fetched == block_for(2, 0, 10) + block_for(0, 0, sizes[0]) + block_for(1, 0, sizes[0])));
}

TEST_CASE("a removal survives kill -9, and fails the publishes that were open") {
  TestDaemon daemon;
  const client::Client client = daemon.connect();
  const Output output = publish(client, 0, {100});
  const auto open = must(client.publish(kApp, kShuffle, MapId{1}, 1));
  must(client.remove(kApp, kShuffle));
  check_error(error_of(open->write(0, bytes_of(block_for(1, 0, kMoreThanIsBuffered)))),
              Code::kAborted, "removed");
  daemon.kill();
  daemon.start();
  check_error(error_of(fetch_all(client, {output}, {100})), Code::kNotFound, "no such shuffle");
}

TEST_CASE("a commit that is repeated after a restart does not bring a removed shuffle back") {
  TestDaemon daemon;
  // With no bytes, the repeated commit would be a whole output.
  const auto open = must(daemon.connect().publish(kApp, kShuffle, MapId{0}, 1));
  must(daemon.connect().remove(kApp, kShuffle));
  daemon.kill();
  daemon.start();
  check_error(error_of(open->commit()), Code::kAborted, "removed");
  CHECK(daemon.status().stored().outputs() == 0);
}

TEST_CASE("an output names one commit, and no other under its map id") {
  const TestDaemon source;
  const TestDaemon reader;
  const client::Client writer = source.connect();
  const Output stale = publish(writer, 0, {10});
  must(writer.remove(kApp, kShuffle));
  const Output fresh = publish(writer, 0, {20});
  for (const TestDaemon* daemon : {&source, &reader}) {
    check_error(error_of(fetch_all(daemon->connect(), {stale}, {10})), Code::kNotFound,
                "another commit");
    CHECK(must(fetch_all(daemon->connect(), {fresh}, {20})) == 1);
  }
}

TEST_CASE("a fetch may name more outputs than one request holds") {
  const TestDaemon source;
  const TestDaemon reader;
  const client::Client writer = source.connect();
  const std::array kinds{publish(writer, UINT64_MAX, {3}), publish(writer, UINT64_MAX - 1, {3}),
                         publish(writer, UINT64_MAX - 2, {3})};
  std::vector<Output> outputs;
  outputs.reserve(250'000);
  std::string expected;
  while (outputs.size() < outputs.capacity()) {
    expected += block_for(outputs.emplace_back(kinds.at(outputs.size() % 3)).map_id.value(), 0, 3);
  }
  const auto fetcher = start_fetch(reader.connect(), outputs, {0, 1});
  std::string fetched;
  while (const client::Chunk* chunk = must(fetcher->next())) fetched += text_of(chunk->data);
  CHECK((fetched == expected));
}

TEST_CASE("an attachment outlasts a restart of the daemon") {
  TestDaemon daemon;
  const client::Client client = daemon.connect();
  auto attachment = must(client.attach(kApp, 3s));
  const Output output = publish(client, 0, {10});
  daemon.kill();
  daemon.start();
  std::this_thread::sleep_for(5s);
  CHECK(must(fetch_all(client, {output}, {10})) == 1);
  attachment.reset();
  CHECK(eventually([&] { return daemon.status().stored().apps() == 0; }));
}

TEST_CASE("a second attempt at a map learns the winner") {
  const TestDaemon daemon;
  const client::Client client = daemon.connect();
  const auto late = must(client.publish(kApp, kShuffle, MapId{0}, 1));
  must(late->write(0, bytes_of("late")));
  const Output winner = publish(client, 0, {10, 20});
  const Error error = error_of(late->commit());
  check_error(error, Code::kAlreadyExists, "map 0");
  CHECK(error.winner == winner);
}

TEST_CASE("each fault gives a typed error that names it, and the other outputs are still served") {
  const TestDaemon source;
  const TestDaemon reader;
  const bool is_remote = GENERATE(false, true);
  const bool use_window = GENERATE(true, false);
  CAPTURE(is_remote, use_window);
  const client::Client client =
      (is_remote ? reader : source).connect({.use_window = use_window, .window_size = kMiB});
  const std::vector<std::size_t> sizes{1000, 16 * kMiB};
  const std::vector outputs{publish(source.connect(), 0, sizes),
                            publish(source.connect(), 1, sizes),
                            publish(source.connect(), 2, sizes)};
  const std::filesystem::path segment = segments_in(source.data_directory()).at(0);
  const auto check_blames_output = [&](const Error& error, std::uint64_t map) {
    CHECK((error.scope == Scope::kOutput && error.map_id == MapId{map} &&
           error.location == outputs[0].location));
  };

  const Error unknown =
      error_of(fetch_all(client, {outputs[1], {outputs[0].location, MapId{77}}}, sizes));
  check_error(unknown, Code::kNotFound, "map 77");
  check_blames_output(unknown, 77);

  const Error beyond = error_of(start_fetch(client, outputs, PartitionRange::only(2))->next());
  check_error(beyond, Code::kOutOfRange,
              "partition 2 is out of range: the output has 2 partitions");
  CHECK(beyond.scope == Scope::kRequest);

  flip_byte(segment, kFirstDataByte + 500);
  const Error flipped = error_of(start_fetch(client, outputs, PartitionRange::only(0))->next());
  check_error(flipped, Code::kDataLoss, "partition 0 fails its checksum");
  check_blames_output(flipped, 0);

  BlockChecker reading(start_fetch(client, {outputs[2]}, PartitionRange::only(1)), sizes);
  REQUIRE(must(reading.step()));
  std::filesystem::resize_file(segment, 33 * kMiB);
  const Error truncated = error_of(reading.finish());
  check_error(truncated, Code::kDataLoss, "was truncated");
  check_blames_output(truncated, 2);

  CHECK(must(fetch_all(client, {outputs[1]}, sizes)) == 2);
}

TEST_CASE("a dead peer is blamed as a location, and a dead or frozen local daemon is not") {
  TestDaemon source;
  TestDaemon reader;
  const client::Client client = reader.connect({.retry_for = 0s});
  const client::Client hurried = reader.connect({.timeout = 1s});
  const Output output = publish(source.connect(), 0, {10});
  must(fetch_all(client, {output}, {10}));
  source.kill();
  const Error dead = error_of(fetch_all(client, {output}, {10}));
  check_error(dead, Code::kUnavailable, "peer " + output.location.address + ": cannot connect");
  CHECK((dead.scope == Scope::kLocation && dead.location == output.location));
  CHECK(must(client.remove(kApp, kShuffle, {&output.location, 1})).failures.at(0).location ==
        output.location);

  reader.freeze();
  const Error frozen = error_of(fetch_all(client, {output}, {10}));
  check_error(frozen, Code::kUnavailable, "did not answer for 2s");
  check_error(error_of(hurried.status()), Code::kDeadlineExceeded, "did not answer for 1s");
  reader.kill();
  const Error gone = error_of(client.status());
  check_error(gone, Code::kUnavailable, "is shuffled running?");
  CHECK((frozen.scope == Scope::kLocalDaemon && gone.scope == Scope::kLocalDaemon));
}

TEST_CASE("publishers that have filled the socket of a frozen daemon give up too") {
  const TestDaemon daemon;
  const client::Client client = daemon.connect({.use_window = false, .retry_for = 0s});
  std::vector<std::unique_ptr<client::Publisher>> publishers(32);
  for (auto& publisher : publishers) publisher = must(client.publish(kApp, kShuffle, MapId{0}, 1));
  const std::string block = block_for(0, 0, kMiB);
  daemon.freeze();
  in_parallel(publishers.size(), [&](std::size_t thread) {
    const Error error = error_of(publishers[thread]->write(0, bytes_of(block)));
    expect(error.message.contains("did not answer for 2s"), "a wait, and not: " + error.message);
  });
}

TEST_CASE("fetches that are dropped halfway give their space back") {
  const TestDaemon source;
  const TestDaemon reader;
  const client::Client client = reader.connect({.window_size = 4 * kMiB});
  const std::vector<std::size_t> sizes{8 * kMiB};
  const Output output = publish(source.connect(), 0, sizes);
  for (int round = 0; round < 100; ++round) {
    BlockChecker checker(start_fetch(client, {output}, {0, 1}), sizes);
    for (int step = 0; step < round % 3; ++step) must(checker.step());
  }
  REQUIRE(eventually([&] { return reader.status().open().fetches() == 0; }));
  const std::uint64_t before = reader.status().traffic().window_bytes();
  CHECK(must(fetch_all(client, {output}, sizes)) == 1);
  CHECK(reader.status().traffic().window_bytes() == before + sizes[0]);
}

}  // namespace shuffled::testing
