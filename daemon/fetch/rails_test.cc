// Real rails, with UCX's TCP on loopback standing in for the device. tests/rdma has real verbs.
#include <catch2/generators/catch_generators.hpp>

#include "daemon/fetch/test_node.h"

namespace shuffled::testing {
namespace {

struct Ports {
  std::atomic<int> count = 0;
};

struct RailNode : Ports, TestNode {
  explicit RailNode(int ports, TransportKind transport = TransportKind::kUcx, bool can_sleep = true)
      : Ports{ports}, TestNode({.silence = 4s}, transport) {
    static std::once_flag once;
    std::call_once(once, apply_ucx_settings, ucx_settings_in_effect({}));
    const auto survey = [this, can_sleep] {
      std::vector<RailPlan> plans(count);
      for (const auto [index, plan] : std::views::enumerate(plans)) {
        plan = {
            std::format("port{}", index), "", {{"TLS", "tcp"}, {"NET_DEVICES", "lo"}}, can_sleep};
      }
      return plans;
    };
    rails.start(survey, {.stall = 4s});
    publish(0, {3 * kMiB + 1, 1});
  }

  PeerStatus read_from(const RailNode& source) {
    const Blocks expected{{{0, 0}, block_for(0, 0, 3 * kMiB + 1)}, {{0, 1}, block_for(0, 1, 1)}};
    expect(must(fetch({source.location}, 1, {0, 2}, open_window(kMiB)).get()) == expected,
           "the blocks");
    return table.snapshot().at(0);
  }
};

}  // namespace

TEST_CASE("every rail carries batches, both ways, whether or not its device can wake it") {
  const bool can_sleep = GENERATE(true, false);
  std::array nodes{RailNode(2, TransportKind::kUcx, can_sleep),
                   RailNode(2, TransportKind::kUcx, can_sleep)};
  in_parallel(4, [&](std::size_t thread) {
    RailNode& reader = nodes.at(thread % 2);
    expect(eventually([&] {
             return reader.read_from(nodes.at(1 - thread % 2)).route.device.contains('+');
           }),
           "two rails");
  });
  const std::uint64_t spliced = nodes[1].counters.spliced_bytes;
  CHECK(nodes[0].read_from(nodes[1]).route.rdma);
  CHECK(nodes[1].counters.spliced_bytes == spliced);
  CHECK(nodes[0].table.rdma_failures() == 0);
}

TEST_CASE("fetches go on as ports come and go, and say why they are on TCP") {
  RailNode source(0);
  RailNode reader(0);
  CHECK(reader.read_from(source).route.transport == "tcp");
  reader.count = 1;
  CHECK(eventually([&] {
    return reader.read_from(source).rdma_problem().contains("the peer has no RDMA port");
  }));
  for (RailNode* failing : {&source, &reader}) {
    source.count = 1;
    CHECK(eventually([&] { return reader.read_from(source).route.rdma; }));
    CHECK(reader.read_from(source).rdma_problem().empty());
    failing->count = 0;
    CHECK(eventually([&] { return !reader.read_from(source).route.rdma; }));
    reader.count = 1;
  }
}

TEST_CASE("with 'rdma' on either side, nothing goes by TCP") {
  const bool is_source = GENERATE(true, false);
  RailNode source(1, is_source ? TransportKind::kRdma : TransportKind::kUcx);
  RailNode reader(1, is_source ? TransportKind::kUcx : TransportKind::kRdma);
  const PeerStatus before = reader.read_from(source);
  CHECK(before.route.rdma);
  CHECK(source.counters.spliced_bytes == 0);
  source.rails.stop();
  check_error(error_of(reader.fetch({source.location}, 1, {0, 1}).get()), Code::kUnavailable,
              "the peer has no RDMA port");
  reader.rails.stop();
  const Error error = error_of(reader.fetch({source.location}, 1, {0, 1}).get());
  CHECK_THAT(error.message, ContainsSubstring("no RDMA port in use"));
  CHECK(error.code == (is_source ? Code::kFailedPrecondition : Code::kUnavailable));
  CHECK((is_source || error.scope == Scope::kLocalDaemon));
  CHECK(reader.table.snapshot().at(0).received_bytes == before.received_bytes);
}

TEST_CASE("a batch with a ticket that nobody expects lands nowhere") {
  RailNode source(1);
  RailNode reader(1);
  const auto to = reader.rails.open().at(0);
  std::string into(100, '.');
  std::promise<Status> received;
  to->expect({1, 2});
  to->receive({1, 2}, {std::as_writable_bytes(std::span(into))},
              [&](Status done) { received.set_value(done); });
  for (const std::uint64_t second : {3, 2}) {
    std::string from(100, static_cast<char>('0' + second));
    std::promise<Result<std::string>> sent;
    must(start_on(source.loops[0],
                  source.rails.open().at(0)->send(
                      to->address(), {1, second}, {std::as_writable_bytes(std::span(from))},
                      [&](Result<std::string> done) { sent.set_value(done); }))
             .get());
    must(sent.get_future().get());
  }
  must(received.get_future().get());
  to->withdraw({1, 2});
  CHECK(into == std::string(100, '2'));
}

}  // namespace shuffled::testing
