// The threaded core, on real UCX and real files but with no gRPC, so that TSan sees all of it.
#include "daemon/fetch/fetch.h"

#include <latch>

#include "daemon/peer/peer_server.h"
#include "daemon/store/test_store.h"
#include "daemon/transport/direct_transport.h"
#include "daemon/transport/test_transport.h"

namespace shuffled::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBatchSize = 256 * kKiB;
constexpr std::size_t kBufferSize = 2 * kMiB;

Task<Result<Blocks>> read_all(Fetch::Parts parts, Loop& loop, FetchPlan plan) {
  const auto fetch = Fetch::start(parts, loop, std::move(plan));
  SHUFFLED_CO_TRY(fetch);
  Blocks blocks;
  while (!(*fetch)->is_complete()) {
    const auto batch = co_await (*fetch)->next();
    SHUFFLED_CO_TRY(batch);
    add_pieces(blocks, batch->layout, batch->space->buffer().bytes);
    (*fetch)->release(batch->space);
  }
  co_return blocks;
}

struct TestNode : TestStore {
  explicit TestNode(PeerTimeouts timeouts = {})
      : server({loops, disk, *store, *buffers, table, counters, trust}, timeouts) {
    trust.allowed = must(Subnets::parse({"127.0.0.1"}));
    port = must(transport->listen(loopback(0), std::bind_front(&PeerServer::accept, &server)));
    location = {std::format("127.0.0.1:{}", port), store->directories().node_id(),
                store->directories().generation()};
    server.start({location, {location.address}});
    peers = std::make_unique<PeerClient>(loops, transport.get(), table, timeouts, trust, location,
                                         store->directories().identity());
  }
  TestNode(const TestNode&) = delete;
  TestNode& operator=(const TestNode&) = delete;

  ~TestNode() {
    transport->stop_listening();
    direct->stop_listening();
    peers->stop();
    server.stop();
    wait_for_zero(counters.open_fetches);
    wait_for_zero(counters.open_windows);
  }

  void use_direct() {
    const std::uint16_t direct_port =
        must(direct->listen(loopback(0), std::bind_front(&PeerServer::accept, &server)));
    server.start({location, {location.address}, direct_port});
    peers->use_direct(*direct, {"lo"});
  }

  void use_key(const std::string& key) {
    write_file(root / "key", key);
    permissions(root / "key", std::filesystem::perms::owner_all);
    must(trust.keys.load(root / "key"));
  }

  std::shared_ptr<Window> open_window(std::size_t size) {
    return must(Window::create(size, budget, transport.get(), counters.open_windows)).window;
  }

  // Maps 0 to `maps` - 1 from each source.
  std::future<Result<Blocks>> fetch(const std::vector<Location>& sources, std::uint32_t maps,
                                    PartitionRange range, std::shared_ptr<Window> window = nullptr,
                                    std::chrono::milliseconds timeout = 60s,
                                    RetryFor retry_for = {}) {
    FetchPlan plan{.app = app,
                   .shuffle = shuffle,
                   .partitions = range,
                   .timeout = timeout,
                   .retry_for = retry_for,
                   .window = std::move(window)};
    for (const Location& source : sources) {
      plan.sources.emplace_back(source, maps);
      for (std::uint32_t map = 0; map < maps; ++map) plan.map_ids.push_back(map);
    }
    Loop& loop = loops.next();
    return start_on(loop, read_all({*store, *peers, disk, budget, counters, kBatchSize}, loop,
                                   std::move(plan)));
  }

  Counters counters;
  PeerTable table;
  PeerTrust trust;
  Loops loops{2};
  DiskThreads disk{2};
  std::unique_ptr<Transport> transport = loopback_transport(loops);
  std::unique_ptr<Transport> direct = make_direct_transport(loops, "lo");
  // The smallest pool, so that pulls have to queue for it, in a budget with room for spares.
  Budget pool_budget{64 * kMiB};
  std::unique_ptr<BufferPool> buffers =
      must(BufferPool::create(kBufferSize, pool_budget, *transport));
  PeerServer server;
  std::uint16_t port = 0;
  Location location;
  std::unique_ptr<PeerClient> peers;
};

// Stops a node's loops, as SIGSTOP would, until it is destroyed.
class Freeze {
 public:
  explicit Freeze(TestNode& node) {
    for (std::size_t i = 0; i < node.loops.size(); ++i) {
      node.loops[i].post([thaw = thaw_] { thaw->wait(); });
    }
  }
  Freeze(const Freeze&) = delete;
  Freeze& operator=(const Freeze&) = delete;
  ~Freeze() { thaw_->count_down(); }

 private:
  std::shared_ptr<std::latch> thaw_ = std::make_shared<std::latch>(1);
};

wire::Frame ask(TestLink& link, const wire::Frame& request) {
  must(link.send(request.SerializeAsString()).get());
  wire::Frame reply;
  expect(reply.ParseFromString(link.next_message().text), "a frame");
  return reply;
}

}  // namespace

TEST_CASE("three nodes fetch from one another at once, through shared windows and inline") {
  const std::vector<std::size_t> sizes{0, 1, 700, 70'000, 300'000, 0};
  std::array<TestNode, 3> nodes;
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

TEST_CASE("pulls move to the direct port while fetches run, but never away from TLS") {
  TestNode source;
  TestNode reader;
  source.use_direct();
  reader.use_direct();
  source.publish(0, {kMiB + 1});
  const Blocks expected{{{0, 0}, block_for(0, 0, kMiB + 1)}};
  in_parallel(4, [&](std::size_t /*thread*/) {
    for (int round = 0; round < 30; ++round) {
      expect(must(reader.fetch({source.location}, 1, {0, 1}).get()) == expected, "the block");
    }
  });
  CHECK((source.counters.spliced_bytes == 0) == is_testing_tls());
}

TEST_CASE("pulls stay on UCX when the direct port does not answer") {
  TestNode source;
  TestNode reader;
  source.use_direct();
  reader.use_direct();
  source.direct->stop_listening();
  source.publish(0, {kMiB});
  for (int round = 0; round < 20; ++round) must(reader.fetch({source.location}, 1, {0, 1}).get());
  CHECK(source.counters.spliced_bytes == 0);
  CHECK(reader.table.snapshot().at(0).last_error.empty());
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

TEST_CASE(
    "a frozen source fails at the fetch's deadline or the heartbeat, and is used again later") {
  TestNode source;
  TestNode reader({.silence = 2s});
  source.publish(0, {10});
  for (std::size_t i = 0; i < reader.loops.size(); ++i) {
    must(reader.fetch({source.location}, 1, {0, 1}).get());
  }
  {
    const Freeze freeze(source);
    const Error late = error_of(reader.fetch({source.location}, 1, {0, 1}, nullptr, 50ms).get());
    check_error(late, Code::kDeadlineExceeded, "no progress for 50ms while waiting for an answer");
    CHECK((late.scope == Scope::kLocation && late.location == source.location));
    check_error(error_of(reader.fetch({source.location}, 1, {0, 1}).get()), Code::kUnavailable,
                "for 2s");
  }
  CHECK(eventually([&] { return reader.fetch({source.location}, 1, {0, 1}).get().has_value(); }));
}

TEST_CASE("heartbeats keep a quiet connection up until it has been idle for long") {
  TestNode source({.silence = 1s});
  TestNode reader({.silence = 1s, .idle = 3s});
  source.publish(0, {10});
  must(reader.fetch({source.location}, 1, {0, 1}).get());
  CHECK(eventually([&] { return reader.table.snapshot().at(0).connections == 0; }));
  CHECK(reader.table.snapshot().at(0).last_error.empty());
}

TEST_CASE("a source is waited for while it is busy, and given up when it is silent") {
  TestNode source({.silence = 10min});
  TestNode reader({.silence = 10min});
  source.publish(0, {kMiB});
  const Blocks expected{{{0, 0}, block_for(0, 0, kMiB)}};
  const auto fetch = [&] { return reader.fetch({source.location}, 1, {0, 1}, nullptr, 0s, 1s); };
  const auto idle = std::make_shared<std::latch>(1);
  const auto hold_a_thread = [idle] {
    idle->wait();
    return Status();
  };
  for (int thread = 0; thread < 2; ++thread) {
    start_on(source.loops[0], source.disk.readers.compute(source.loops[0], 0, hold_a_thread));
  }
  auto queued = fetch();
  CHECK(queued.wait_for(4s) == std::future_status::timeout);
  idle->count_down();
  CHECK((must(queued.get()) == expected));

  const Freeze freeze(source);
  check_error(error_of(fetch().get()), Code::kUnavailable, "has not answered for 2s");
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
  auto link = TestLink::dial(*reader.transport, reader.loops[0], source.port);
  CHECK_THAT(ask(*link, pull_frame(good, kMiB)).error().message(), ContainsSubstring("hello"));

  wire::Frame future_hello = hello_frame(reader.location);
  future_hello.mutable_hello()->set_oldest_protocol(7);
  future_hello.mutable_hello()->set_newest_protocol(8);
  CHECK_THAT(ask(*link, future_hello).error().message(),
             ContainsSubstring("protocol 7 to 8") && ContainsSubstring("speaks 1 to 1"));
  CHECK(ask(*link, hello_frame(reader.location)).has_hello());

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

TEST_CASE("a proof of the cluster key cannot be skipped, replayed, reflected or passed on") {
  const std::string key(32, 'k');
  TestNode source;
  TestNode reader;
  source.use_key(key);
  source.publish(0, {10});
  wire::Frame hello = hello_frame(reader.location);
  hello.mutable_hello()->set_challenge(new_challenge());
  const wire::Frame pull = pull_frame({source.app, source.shuffle, {0, 1}, {0}}, kMiB);
  std::string earlier_challenge = new_challenge();

  const auto is_served = [&](Side side, const std::string& dialled, bool is_replay) {
    const auto link = TestLink::dial(*reader.transport, reader.loops[0], source.port);
    const std::string challenge = ask(*link, hello).hello().challenge();
    CHECK(ask(*link, pull).has_error());
    const Transcript transcript{hello.hello().challenge(),
                                is_replay ? earlier_challenge : challenge, dialled};
    earlier_challenge = challenge;
    wire::Frame proof;
    proof.mutable_proof()->set_code(proof_of(key, side, transcript));
    proof.mutable_proof()->set_dialled(dialled);
    ask(*link, proof);
    return ask(*link, pull).has_pulled();
  };
  CHECK(is_served(Side::kDialler, source.location.address, false));
  CHECK_FALSE(is_served(Side::kDialler, source.location.address, true));
  CHECK_FALSE(is_served(Side::kAcceptor, source.location.address, false));
  CHECK_FALSE(is_served(Side::kDialler, reader.location.address, false));
}

TEST_CASE("a send buffer that a hung disk holds is replaced until it comes back") {
  TestNode node;
  Loop& loop = node.loops[0];
  const auto take = [&] { return start_on(loop, node.buffers->take(loop, "peer", 0)); };
  const std::size_t idle = node.pool_budget.used();
  auto stuck = take().get();
  const auto other = take().get();
  auto waiting = take();
  REQUIRE(waiting.wait_for(50ms) == std::future_status::timeout);
  stuck->write_off();
  CHECK(waiting.get()->buffer().bytes.data() != stuck->buffer().bytes.data());
  CHECK(node.pool_budget.used() == idle + kBufferSize);
  stuck.reset();
  CHECK(eventually([&] { return node.pool_budget.used() == idle; }));
}

TEST_CASE("peers that collect nothing leave send buffers for the others, however many they are") {
  TestNode source({.silence = 10min});
  TestNode reader;
  source.publish(0, {kMiB});
  std::vector<std::unique_ptr<TestLink>> links;
  for (int connection = 0; connection < 8; ++connection) {
    TestLink& link =
        *links.emplace_back(TestLink::dial(*reader.transport, reader.loops[0], source.port));
    ask(link, hello_frame({"127.0.0.1:1", std::format("stuck {}", connection)}));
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
