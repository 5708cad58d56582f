// The real door on loopback, for tests.
#pragma once

#include <deque>
#include <future>

#include "daemon/loop/test_loop.h"
#include "daemon/transport/cluster_key.h"
#include "daemon/transport/tcp_door.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

inline HostPort loopback(std::uint16_t port) { return {"127.0.0.1", port}; }

inline std::unique_ptr<Credentials> credentials_of(const std::string& keys) {
  const TempDirectory root;
  write_file(root / "key", keys);
  permissions(root / "key", std::filesystem::perms::owner_read);
  auto credentials = std::make_unique<Credentials>(Credentials::Files{root / "key"});
  must(credentials->load());
  return credentials;
}

inline const Credentials& shared_credentials() {
  static const auto credentials = credentials_of(std::string(32, 'k'));
  return *credentials;
}

// One end of a link, driven from a test's own thread.
class TestLink {
 public:
  struct Message {
    std::string text;
    mutable std::unique_ptr<Bulk> bulk;
  };

  // Call it on `loop`.
  TestLink(Loop& loop, std::shared_ptr<Link> link) : loop_(loop), link_(std::move(link)) {
    link_->start({[this](std::string text, std::unique_ptr<Bulk> bulk) {
                    inbox_.emplace_back(std::move(text), std::move(bulk));
                  },
                  [this](const Error& error) { failure_ = error.message; }});
  }
  TestLink(const TestLink&) = delete;
  TestLink& operator=(const TestLink&) = delete;
  ~TestLink() {
    close();
    loop_.run_and_wait([this] { inbox_.clear(); });
  }

  static std::unique_ptr<TestLink> dial(Door& door, Loop& loop, std::uint16_t port) {
    std::unique_ptr<TestLink> link;
    loop.run_and_wait(
        [&] { link = std::make_unique<TestLink>(loop, must(door.dial(loop, loopback(port)))); });
    return link;
  }

  std::future<Status> send(std::string text, Buffer bulk = {}) {
    return start_on(loop_, link_->send(std::move(text), bulk));
  }

  // It stays in the inbox, because bulk must be destroyed on the loop.
  const Message& next_message() {
    const Message* message = nullptr;
    const bool arrived = eventually([&] {
      loop_.run_and_wait([&] { message = read_ < inbox_.size() ? &inbox_[read_++] : nullptr; });
      return message != nullptr;
    });
    expect(arrived, "a message");
    return *message;
  }

  void decline(const Message& message) {
    loop_.run_and_wait([&] { message.bulk.reset(); });
  }

  std::string wait_for_failure() {
    std::string failure;
    eventually([&] {
      loop_.run_and_wait([&] { failure = failure_; });
      return !failure.empty();
    });
    return failure;
  }

  void encrypt_bulk() {
    loop_.run_and_wait([this] { link_->encrypt_bulk(); });
  }

  void close() {
    loop_.run_and_wait([this] { link_->close(); });
  }

  Loop& loop() { return loop_; }

 private:
  Loop& loop_;
  std::shared_ptr<Link> link_;
  std::deque<Message> inbox_;
  std::size_t read_ = 0;
  std::string failure_;
};

}  // namespace shuffled::testing
