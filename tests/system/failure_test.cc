// Crashes and damage, through the C++ client and real daemons. The client's own rules are tested in
// tests/contract.
#include <catch2/generators/catch_generators.hpp>
#include <mutex>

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
  for (int round = 0; round < 2; ++round) {
    must(fetch_all(reading, acknowledged, sizes));
    const client::Client writing = source.connect({.retry_for = 0s});
    const MapId unfinished{next_map++};
    const auto half_done = must(source.connect().publish(kApp, kShuffle, unfinished, 1));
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

TEST_CASE("each fault gives a typed error that names it, and the other outputs are still served") {
  const TestDaemon source;
  const TestDaemon reader;
  const bool is_remote = GENERATE(false, true);
  CAPTURE(is_remote);
  const client::Client client =
      (is_remote ? reader : source).connect({.use_window = is_remote, .window_size = kMiB});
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

TEST_CASE("publishers that have filled the socket of a frozen daemon give up too") {
  const TestDaemon daemon;
  const client::Client client = daemon.connect({.use_window = false, .retry_for = 0s});
  std::vector<std::unique_ptr<client::Publisher>> publishers(32);
  for (auto& publisher : publishers) publisher = must(client.publish(kApp, kShuffle, MapId{0}, 1));
  const std::string block = block_for(0, 0, kMiB);
  daemon.freeze();
  in_parallel(publishers.size(), [&](std::size_t thread) {
    const Error error = error_of(publishers[thread]->write(0, bytes_of(block)));
    // The first that gives up hangs up, which aborts any that is still waiting.
    expect(error.code == Code::kUnavailable || error.code == Code::kAborted,
           "a wait, and not: " + error.message);
  });
}

}  // namespace shuffled::testing
