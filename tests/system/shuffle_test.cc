// Whole shuffles through the C++ client and real daemons.
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "shuffled/v1/shuffle.pb.h"
#include "tests/system/test_daemon.h"

namespace shuffled::testing {

TEST_CASE("three daemons that first connect at the same moment complete an all-to-all shuffle") {
  const std::array<TestDaemon, 3> daemons;
  const std::vector<std::size_t> sizes{100'000, 0,      1, 3000, 900'000,   17,
                                       65'536,  65'537, 0, 200,  1'500'000, 4096};
  std::vector<client::Client> clients;
  std::vector<Output> outputs;
  for (const TestDaemon& daemon : daemons) {
    clients.push_back(daemon.connect());
    for (int i = 0; i < 8; ++i) outputs.push_back(publish(clients.back(), outputs.size(), sizes));
    REQUIRE(must(clients.back().peers()).peers().empty());
  }
  in_parallel(sizes.size(), [&](std::size_t reducer) {
    BlockChecker checker(start_fetch(clients[reducer % 3], outputs, PartitionRange::only(reducer)),
                         sizes);
    expect(must(checker.finish()) == outputs.size(), "a block from every map");
  });

  std::uint64_t served = 0;
  for (const TestDaemon& daemon : daemons) served += daemon.status().traffic().served_bytes();
  CHECK(served == 16 * std::reduce(sizes.begin(), sizes.end()));
  CHECK(must(clients[0].peers()).peers_size() == 2);

  const std::vector locations{outputs[0].location, outputs[8].location, outputs[16].location};
  CHECK(must(clients[0].remove(kApp, kShuffle, locations)).outputs == outputs.size());
  for (const TestDaemon& daemon : daemons) CHECK(segments_in(daemon.data_directory()).empty());
}

TEST_CASE("a shuffle of ten times the memory budget comes back whole") {
  const TestDaemon source({"--memory", "32m"});
  const TestDaemon reader({"--memory", "32m"});
  const std::uint64_t idle = source.status().memory().used_bytes();
  const std::vector<std::size_t> sizes(40, 256 * kKiB);
  std::vector<Output> outputs(32);
  {
    const client::Client writing = source.connect();
    const client::Client reading = reader.connect();
    in_parallel(4, [&](std::size_t thread) {
      for (std::size_t map = thread; map < outputs.size(); map += 4) {
        outputs[map] = publish(writing, map, sizes);
      }
    });
    CHECK(source.status().stored().bytes() == 320 * kMiB);
    in_parallel(4, [&](std::uint32_t thread) {
      expect(
          must(BlockChecker(start_fetch(reading, outputs, {thread * 10, thread * 10 + 10}), sizes)
                   .finish()) == 320,
          "every block");
    });
    must(writing.remove(kApp));
  }
  for (const TestDaemon* daemon : {&source, &reader}) {
    CHECK(daemon->status().memory().peak_bytes() <= 32 * kMiB);
    CHECK(eventually([&] { return daemon->status().memory().used_bytes() == idle; }));
  }
}

TEST_CASE(
    "with the smallest window, 64 threads interleave fetches and publishes past an unread fetch") {
  const TestDaemon source;
  const TestDaemon local({"--memory", "128m"});
  const client::Client client = local.connect({.window_size = kMinWindowBytes});
  const std::vector<std::size_t> sizes{300'000, 10, 150'000};
  const std::vector outputs{publish(source.connect(), 0, sizes), publish(client, 1, sizes),
                            publish(source.connect(), 2, sizes)};

  const auto never_read = start_fetch(client, outputs, {0, 3});
  in_parallel(64, [&](std::size_t thread) {
    std::vector<BlockChecker> fetches;
    fetches.reserve(3);
    for (std::uint32_t p = 0; p < 3; ++p) {
      fetches.emplace_back(start_fetch(client, outputs, {p, 3}), sizes);
    }
    const std::uint64_t map = 100 + thread;
    const auto publisher = must(client.publish(kApp, kShuffle, MapId{map}, 1));
    const std::string block = block_for(map, 0, 400'000);
    for (std::size_t offset = 0; offset < block.size(); offset += 20'000) {
      for (BlockChecker& fetch : fetches) must(fetch.step());
      must(publisher->write(0, bytes_of(block).subspan(offset, 20'000)));
    }
    for (std::size_t p = 0; p < 3; ++p) {
      expect(must(fetches[p].finish()) == 3 * (3 - p), "every block");
    }
    expect(must(fetch_all(client, {must(publisher->commit())}, {block.size()})) == 1,
           "the published block");
  });
  CHECK(eventually([&] { return local.status().open().fetches() == 1; }));
  CHECK(local.status().stored().outputs() == 65);
}

TEST_CASE("spilled pieces join their blocks in order, and many tiny blocks fit") {
  const TestDaemon daemon;
  const client::Client client = daemon.connect({.use_window = GENERATE(true, false)});
  const std::vector<std::size_t> sizes(30'000, 3);
  const auto publisher = must(client.publish(kApp, kShuffle, MapId{0}, sizes.size()));
  for (std::size_t spill = 0; spill < 3; ++spill) {
    for (std::uint32_t p = sizes.size(); p-- > 0;) {
      must(publisher->write(p, bytes_of(block_for(0, p, 3)).subspan(spill, 1)));
    }
  }
  CHECK(must(fetch_all(client, {must(publisher->commit())}, sizes)) == sizes.size());
}

}  // namespace shuffled::testing
