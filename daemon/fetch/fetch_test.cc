#include <catch2/generators/catch_generators.hpp>

#include "daemon/fetch/test_node.h"

namespace shuffled::testing {
namespace {

wire::Frame hello_from(const Location& self, const TestNode& to) {
  return hello_frame({self}, std::format("127.0.0.1 {}", to.port));
}

wire::Frame ask(TestLink& link, const wire::Frame& request) {
  must(link.send(request.SerializeAsString()).get());
  wire::Frame reply;
  expect(reply.ParseFromString(link.next_message().text), "a frame");
  return reply;
}

}  // namespace

TEST_CASE("three nodes fetch from one another at once, through shared windows and inline") {
  const std::vector<std::size_t> sizes{0, 1, 700, 70'000, 300'000, 0};
  const auto kind = GENERATE(TransportKind::kUcx, TransportKind::kTls);
  std::array<TestNode, 3> nodes{TestNode({}, kind), TestNode({}, kind), TestNode({}, kind)};
  std::vector<Location> sources;
  std::vector<std::shared_ptr<Window>> windows;
  for (TestNode& node : nodes) {
    for (std::uint64_t map = 0; map < 5; ++map) node.publish(map, sizes);
    sources.push_back(node.location);
    windows.push_back(node.open_window(kMiB));
  }
  in_parallel(12, [&](std::size_t thread) {
    for (std::uint32_t begin = 0; begin < sizes.size(); ++begin) {
      const PartitionRange range{begin,
                                 std::min<std::uint32_t>(begin + 1 + thread % 4, sizes.size())};
      Blocks expected;
      for (std::uint32_t index = 0; index < 15; ++index) {
        for (std::uint32_t p = range.begin; p < range.end; ++p) {
          if (sizes[p] > 0) expected[{index, p}] = block_for(index % 5, p, sizes[p]);
        }
      }
      expect(must(nodes[thread % 3]
                      .fetch(sources, 5, range, thread < 9 ? windows[thread % 3] : nullptr)
                      .get()) == expected,
             "every block");
    }
  });
  for (const TestNode& node : nodes) {
    CHECK((node.counters.served_bytes > 0 && node.counters.window_bytes > 0 &&
           node.counters.inline_bytes > 0));
  }
  for (const auto& window : windows) {
    CHECK(eventually([&] { return WindowShare(window).lend(kMiB, kMiB).has_value(); }));
  }
}

TEST_CASE("batches are spliced, unless either side wants them encrypted") {
  using enum TransportKind;
  for (const auto& [there, here] : {std::pair(kUcx, kTcp), {kTls, kUcx}, {kUcx, kTls}}) {
    TestNode source({}, there);
    TestNode reader({}, here);
    source.publish(0, {kMiB + 1});
    CHECK((must(reader.fetch({source.location}, 1, {0, 1}).get()) ==
           Blocks{{{0, 0}, block_for(0, 0, kMiB + 1)}}));
    CHECK((source.counters.spliced_bytes > 0) == (here == kTcp));
    CHECK(reader.table.snapshot().at(0).route.transport == (here == kTcp ? "tcp" : "tls"));
  }
}

TEST_CASE("a fetch goes on with no window space and no memory to borrow") {
  TestNode source;
  TestNode reader;
  source.publish(0, {kMiB + 1});
  const auto window = reader.open_window(kMinWindowBytes);
  const auto everything = WindowShare(window).lend(kMinWindowBytes, kMinWindowBytes);
  const Reservation crowd = must(reader.budget.reserve(reader.budget.limit() / 2, "a test"));
  CHECK((must(reader.fetch({source.location}, 1, {0, 1}, window).get()).at({0, 0}) ==
         block_for(0, 0, kMiB + 1)));
  CHECK(reader.counters.inline_bytes == kMiB + 1);
}

TEST_CASE("a node that is not at its address is looked for where it was last seen") {
  TestNode source;
  TestNode occupant;
  TestNode reader;
  source.publish(0, {10});
  occupant.publish(0, {20});
  const Location stale{occupant.location.address, source.location.node_id};
  check_error(error_of(reader.fetch({stale}, 1, {0, 1}).get()), Code::kUnavailable,
              "is not at this address any more");
  must(reader.fetch({source.location}, 1, {0, 1}).get());
  for (int round = 0; round < 3; ++round) {
    CHECK((must(reader.fetch({stale}, 1, {0, 1}).get()) == Blocks{{{0, 0}, block_for(0, 0, 10)}}));
  }
}

TEST_CASE("a peer's faulty frames are refused, and the node goes on serving") {
  TestNode source;
  TestNode reader;
  source.publish(0, {10});
  const Selection good{source.app, source.shuffle, {0, 1}, {0}};
  auto link = TestLink::dial(*reader.door, reader.loops[0], source.port);
  CHECK_THAT(ask(*link, pull_frame(good, kMiB)).error().message(), ContainsSubstring("hello"));

  wire::Frame future_hello = hello_from(reader.location, source);
  future_hello.mutable_hello()->set_oldest_protocol(7);
  future_hello.mutable_hello()->set_newest_protocol(8);
  CHECK_THAT(ask(*link, future_hello).error().message(),
             ContainsSubstring("protocol 7 to 8") && ContainsSubstring("speaks 2 to 2"));
  CHECK(ask(*link, hello_from(reader.location, source)).has_hello());

  CHECK_THAT(ask(*link, pull_frame(good, 100)).error().message(),
             ContainsSubstring("malformed pull"));
  CHECK_THAT(
      ask(*link, pull_frame({source.app, source.shuffle, {0, 1}, {}}, kMiB)).error().message(),
      ContainsSubstring("0 maps"));
  CHECK_THAT(ask(*link, wire::Frame()).error().message(), ContainsSubstring("does not know"));
  wire::Frame padded_ping = ping_frame(false);
  padded_ping.set_node_id(std::string(Link::kMaxMessageBytes - 6, 'x'));
  CHECK(ask(*link, padded_ping).ping().is_reply());
  must(link->send("\xff\xff\xff").get());
  CHECK_FALSE(link->wait_for_failure().empty());
  CHECK(must(reader.fetch({source.location}, 1, {0, 1}).get()).size() == 1);
}

TEST_CASE("send buffers are lent by the byte, and what a batch leaves comes back at once") {
  TestNode node;
  Loop& loop = node.loops[0];
  const auto take = [&](std::size_t size) {
    return start_on(loop, node.buffers->take(loop, "peer", 0, size));
  };
  std::vector<std::shared_ptr<BufferPool::Loan>> loans{take(kBufferSize).get()};
  while (loans.size() <= 16) loans.push_back(take(kBufferSize / 16).get());
  CHECK(loans.back()->buffer().bytes.size() == kBufferSize / 16);
  auto waiting = take(kMaxBatchBytes);
  REQUIRE(waiting.wait_for(50ms) == std::future_status::timeout);
  loans.front()->shrink(1);
  CHECK(waiting.get()->buffer().bytes.size() == kBufferSize);
}

TEST_CASE("send buffers that a hung disk holds are replaced until they come back") {
  TestNode node;
  Loop& loop = node.loops[0];
  const auto take = [&] {
    return start_on(loop, node.buffers->take(loop, "peer", 0, kBufferSize));
  };
  const std::size_t idle = node.pool_budget.used();
  std::vector<std::shared_ptr<BufferPool::Loan>> stuck;
  while (stuck.size() < 4) stuck.emplace_back(take().get())->write_off();
  std::vector spares{take().get(), take().get()};
  CHECK(node.pool_budget.used() == idle + 2 * kBufferSize);
  auto waiting = take();
  REQUIRE(waiting.wait_for(50ms) == std::future_status::timeout);
  stuck.clear();
  spares.clear();
  CHECK(waiting.get()->buffer().registration != nullptr);
  CHECK(node.pool_budget.used() == idle);
}

TEST_CASE("peers that collect nothing leave send buffers for the others, however many they are") {
  TestNode source({.silence = 10min});
  TestNode reader;
  source.publish(0, {kMiB});
  std::vector<std::unique_ptr<TestLink>> links;
  for (int connection = 0; connection < 8; ++connection) {
    TestLink& link =
        *links.emplace_back(TestLink::dial(*reader.door, reader.loops[0], source.port));
    ask(link, hello_from({"127.0.0.1:1", std::format("stuck {}", connection)}, source));
    const wire::Frame pull = pull_frame({source.app, source.shuffle, {0, 1}, {0}}, kMiB);
    for (int i = 0; i < 4; ++i) must(link.send(pull.SerializeAsString()).get());
  }
  CHECK((must(reader.fetch({source.location}, 1, {0, 1}).get()) ==
         Blocks{{{0, 0}, block_for(0, 0, kMiB)}}));
}

TEST_CASE("a reply that overflows its buffer or does not advance is refused") {
  const Selection asked{{}, {}, {2, 4}, {8, 9}, {5, 2, 0}};
  CHECK(layout_in(pulled_frame({10, 1, {7, 2, 0}}), 26, asked, kMiB));
  CHECK_FALSE(layout_in(pulled_frame({10, 1, {7, 2, 0}}), 27, asked, kMiB));
  CHECK_FALSE(layout_in(pulled_frame({kMiB, 1, {7, 2, 0}}), kMiB + 16, asked, kMiB));
  for (const Cursor next : {Cursor{5, 2, 0}, Cursor{7, 3, 0}, Cursor{6, 4, 0}}) {
    CHECK_FALSE(layout_in(pulled_frame({10, 1, next}), 26, asked, kMiB));
  }
}

}  // namespace shuffled::testing
