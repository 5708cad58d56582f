#include <algorithm>

#include "daemon/transport/seal.h"
#include "daemon/transport/test_transport.h"

namespace shuffled::testing {
namespace {

// Two doors, with a link between them that has carried its first message.
struct Pair {
  Pair() {
    std::promise<std::unique_ptr<TestLink>> promise;
    server->start_accepting([&](Loop& loop, std::shared_ptr<Link> link, const std::string& from) {
      expect(from == loopback(0).host, "the dialler's address");
      promise.set_value(std::make_unique<TestLink>(loop, std::move(link)));
    });
    dialled = TestLink::dial(*client, loops[1], port);
    must(dialled->send("hello").get());
    accepted = promise.get_future().get();
    server->stop_accepting();
    expect(accepted->next_message().text == "hello", "the first message");
  }

  Loops loops{2};
  std::unique_ptr<Door> server = make_tcp_door(loops, shared_credentials(), 2, "lo");
  std::unique_ptr<Door> client = make_tcp_door(loops, shared_credentials(), 2, "lo");
  std::uint16_t port = must(server->listen(loopback(0)));
  std::unique_ptr<TestLink> dialled;
  std::unique_ptr<TestLink> accepted;
};

MutableBytes writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

}  // namespace

TEST_CASE_METHOD(Pair, "bulk of any size arrives whole, plain and then encrypted") {
  for (const bool is_encrypted : {false, true}) {
    for (const std::size_t size : {std::size_t{1}, 128 * kKiB - 1, 128 * kKiB, 5 * kMiB + 3}) {
      std::string sent = block_for(size, 0, size);
      std::string received(size, '\0');
      auto sending = accepted->send("header", {writable(sent)});
      const TestLink::Message& message = dialled->next_message();
      REQUIRE((message.text == "header" && message.bulk->size() == size));
      must(start_on(dialled->loop(), message.bulk->receive({writable(received)})).get());
      must(sending.get());
      CHECK((received == block_for(size, 0, size)));
      CHECK((size == 1 || (sent != received) == is_encrypted));
      CHECK(message.bulk->route().transport == (is_encrypted ? "tls" : "tcp"));
    }
    accepted->encrypt_bulk();
    dialled->encrypt_bulk();
  }
}

TEST_CASE_METHOD(Pair, "an end that wants encrypted bulk takes no other") {
  dialled->encrypt_bulk();
  std::string bytes(100, 'x');
  must(accepted->send("header", {writable(bytes)}).get());
  Bulk& bulk = *dialled->next_message().bulk;
  check_error(error_of(start_on(dialled->loop(), bulk.receive({writable(bytes)})).get()),
              Code::kUnavailable, "changed on its way");
}

TEST_CASE("a seal has a key of its own, and notices one changed bit") {
  std::string first(1000, 'x');
  std::string second = first;
  const Seal good = seal(writable(first));
  const Seal bad = seal(writable(second));
  CHECK((first != second));
  second[500] ^= 1;
  CHECK_FALSE(unseal(writable(second), bad));
  CHECK((unseal(writable(first), good) && first == std::string(1000, 'x')));
}

TEST_CASE("no message passes between daemons that share no key") {
  const std::string a(32, 'a');
  const std::string b(32, 'b');
  Loops loops(1);
  const auto both = credentials_of(a + "\n" + b);
  const auto server = make_tcp_door(loops, *both, 1, "lo");
  const std::uint16_t port = must(server->listen(loopback(0)));
  std::promise<std::unique_ptr<TestLink>> promise;
  server->start_accepting([&](Loop& loop, std::shared_ptr<Link> link, const auto& /*from*/) {
    std::exchange(promise, {}).set_value(std::make_unique<TestLink>(loop, std::move(link)));
  });
  for (const std::string& key : {a, b, std::string(32, 'c')}) {
    const auto own = credentials_of(key);
    const auto client = make_tcp_door(loops, *own, 1, "lo");
    std::future<std::unique_ptr<TestLink>> arrival;
    loops[0].run_and_wait([&] { arrival = promise.get_future(); });
    const auto dialled = TestLink::dial(*client, loops[0], port);
    const Status sent = dialled->send("hello").get();
    const auto accepted = arrival.get();
    if (key == a || key == b) {
      CHECK(accepted->next_message().text == "hello");
      continue;
    }
    CHECK_FALSE(sent);
    CHECK_THAT(dialled->wait_for_failure(),
               ContainsSubstring("does not have the cluster key in /"));
    CHECK_THAT(accepted->wait_for_failure(),
               ContainsSubstring("does not have the cluster key in /"));
  }
}

TEST_CASE("daemons that start together make one key, which only their user can read") {
  namespace fs = std::filesystem;
  const TempDirectory root;
  const fs::path path = root / "made/cluster.key";
  std::array<std::vector<std::string>, 8> keys;
  in_parallel(keys.size(), [&](std::size_t thread) {
    must(make_key_file(path));
    keys.at(thread) = must(read_key_file(path));
  });
  CHECK(std::ranges::count(keys, keys[0]) == 8);
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::ranges::distance(fs::directory_iterator(root / "made")) == 1);
  must(make_key_file(root / "made/other.key"));
  CHECK(must(read_key_file(root / "made/other.key")) != keys[0]);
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
  CHECK(TestLink::dial(*client, loops[0], port)->wait_for_failure() == "Connection refused");
}

TEST_CASE_METHOD(Pair, "closing frees a buffer that the peer never collects") {
  std::string sent(64 * kMiB, 'x');
  auto sending = accepted->send("header", {writable(sent)});
  dialled->next_message();
  accepted->close();
  CHECK(sending.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
}

}  // namespace shuffled::testing
