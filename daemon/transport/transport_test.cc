#include <algorithm>
#include <latch>

#include "daemon/transport/test_transport.h"

namespace shuffled::testing {
namespace {

// Two transports, with a link between them that has carried its first message.
struct Pair {
  Pair() {
    std::promise<std::unique_ptr<TestLink>> promise;
    port = must(server->listen(
        loopback(0), [&](Loop& loop, std::shared_ptr<Link> link, const asio::ip::address& from) {
          expect(from == loopback(0).address(), "the dialler's address");
          promise.set_value(std::make_unique<TestLink>(loop, std::move(link)));
        }));
    dialled = TestLink::dial(*client, client_loops[1], port);
    must(dialled->send("hello").get());
    accepted = promise.get_future().get();
    server->stop_listening();
    expect(accepted->next_message().text == "hello", "the first message");
  }

  Loops server_loops{2};
  Loops client_loops{2};
  std::unique_ptr<Transport> server = loopback_transport(server_loops);
  std::unique_ptr<Transport> client = loopback_transport(client_loops);
  std::uint16_t port = 0;
  std::unique_ptr<TestLink> dialled;
  std::unique_ptr<TestLink> accepted;
};

MutableBytes writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

}  // namespace

TEST_CASE_METHOD(Pair, "bulk of any size arrives whole, in registered memory or not") {
  for (const std::size_t size : {std::size_t{1}, 32 * kKiB - 1, 32 * kKiB, 5 * kMiB + 3}) {
    for (const bool registered : {true, false}) {
      std::string sent = block_for(size, 0, size);
      std::string received(size, '\0');
      const auto from = registered ? must(server->register_memory(writable(sent))) : nullptr;
      const auto into = registered ? must(client->register_memory(writable(received))) : nullptr;
      auto sending = accepted->send("header", {writable(sent), from.get()});
      const TestLink::Message& message = dialled->next_message();
      REQUIRE((message.text == "header" && message.bulk->size() == size));
      must(
          start_on(dialled->loop(), message.bulk->receive({writable(received), into.get()})).get());
      must(sending.get());
      CHECK((received == sent));
    }
  }
  const Route route = dialled->route();
  CHECK((route.transport == (is_testing_tls() ? "tls" : "tcp") && route.device == "lo" &&
         !route.rdma));
}

TEST_CASE_METHOD(Pair, "bulk that is declined does not reach the next message") {
  std::string declined(3 * kMiB, 'x');
  auto sending = accepted->send("first", {writable(declined)});
  dialled->decline(dialled->next_message());
  must(sending.get());
  must(accepted->send("second").get());
  CHECK(dialled->next_message().text == "second");
}

TEST_CASE_METHOD(Pair, "the largest message arrives whole") {
  const std::string text = block_for(0, 0, Link::kMaxMessageBytes);
  must(dialled->send(text).get());
  CHECK((accepted->next_message().text == text));
}

TEST_CASE_METHOD(Pair, "a closed link, and a port where nobody listens, are reported") {
  accepted->close();
  CHECK_FALSE(dialled->wait_for_failure().empty());
  CHECK_FALSE(dialled->send("late").get());
  accepted.reset();
  server.reset();
  // Many times, since UCX's status depends on how soon the refusal comes.
  for (int attempt = 0; attempt < 200; ++attempt) {
    CAPTURE(attempt);
    REQUIRE(TestLink::dial(*client, client_loops[0], port)->wait_for_failure() ==
            "Connection refused");
  }
}

TEST_CASE_METHOD(Pair, "a link that is lost after an answer is not reported as refused") {
  must(accepted->send("answer").get());
  CHECK(dialled->next_message().text == "answer");
  accepted->close();
  CHECK(dialled->wait_for_failure() != "Connection refused");
}

TEST_CASE("a transport can be destroyed while a peer is connecting to it") {
  Loops loops(2);
  const auto client = loopback_transport(loops);
  for (int round = 0; round < 30; ++round) {
    auto server = loopback_transport(loops);
    const std::uint16_t port =
        must(server->listen(loopback(0), [](Loop& /*loop*/, const std::shared_ptr<Link>& link,
                                            const auto& /*from*/) { link->close(); }));
    std::array<std::unique_ptr<TestLink>, 8> links;
    for (auto& link : links) link = TestLink::dial(*client, loops[1], port);
    server.reset();
    for (const auto& link : links) REQUIRE_FALSE(link->wait_for_failure().empty());
  }
}

TEST_CASE_METHOD(Pair, "closing frees a buffer that the peer never collects") {
  std::string sent(kMiB, 'x');
  auto sending = accepted->send("header", {writable(sent)});
  dialled->next_message();
  accepted->close();
  CHECK(sending.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
}

TEST_CASE_METHOD(Pair, "no byte lands in a buffer after its transfer has failed") {
  std::string sent(32 * kMiB, 'x');
  std::string received(sent.size(), '\0');
  auto sending = accepted->send("header", {writable(sent)});
  const TestLink::Message& message = dialled->next_message();
  std::latch thaw(1);
  accepted->loop().post([&thaw] { thaw.wait(); });
  auto receiving = start_on(dialled->loop(), message.bulk->receive({writable(received)}));
  dialled->loop().run_and_wait([] {});
  dialled->close();
  const Status outcome = receiving.get();
  std::ranges::fill(received, 'r');
  thaw.count_down();
  accepted->wait_for_failure();
  accepted->close();
  sending.wait();
  CHECK_FALSE(outcome);
  CHECK(received.find_first_not_of('r') == std::string::npos);
}

}  // namespace shuffled::testing
