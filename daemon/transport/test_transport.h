// The real transports on loopback, for tests.
#pragma once

#include <openssl/pem.h>

#include <deque>
#include <future>

#include "daemon/transport/tls_transport.h"
#include "daemon/transport/ucx_transport.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

inline asio::ip::tcp::endpoint loopback(std::uint16_t port) {
  return {asio::ip::make_address("127.0.0.1"), port};
}

// One certificate that is its own authority.
inline std::shared_ptr<TlsCredentials> self_signed_credentials() {
  const std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                      EVP_PKEY_free);
  const std::shared_ptr<X509> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), nullptr);
  const TempDirectory root;
  const std::filesystem::path path = root / "all.pem";
  BIO* file = BIO_new_file(path.c_str(), "w");
  PEM_write_bio_X509(file, certificate.get());
  PEM_write_bio_PrivateKey(file, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  BIO_free(file);
  return must(TlsCredentials::load({path, path, path}));
}

// Each test's binary is run once for each transport.
inline bool is_testing_tls() { return std::getenv("SHUFFLED_TEST_TLS") != nullptr; }

inline std::unique_ptr<Transport> loopback_transport(Loops& loops) {
  if (is_testing_tls()) {
    static const auto credentials = self_signed_credentials();
    return make_tls_transport(loops, credentials, "lo");
  }
  static const UcxSettings settings = [] {
    UcxSettings chosen =
        ucx_settings_in_effect(must(resolve_listen({"127.0.0.1"}, must(local_addresses()))), {});
    apply_ucx_settings(chosen);
    return chosen;
  }();
  return must(make_ucx_transport(loops, settings, false));
}

template <typename T>
Task<> fulfil(Task<T> task, std::promise<T> promise) {
  promise.set_value(co_await std::move(task));
}

template <typename T>
std::future<T> start_on(Loop& loop, Task<T> task) {
  std::promise<T> promise;
  std::future<T> future = promise.get_future();
  loop.spawn(fulfil(std::move(task), std::move(promise)));
  return future;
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

  static std::unique_ptr<TestLink> dial(Transport& transport, Loop& loop, std::uint16_t port) {
    std::unique_ptr<TestLink> link;
    loop.run_and_wait([&] {
      link = std::make_unique<TestLink>(loop, must(transport.dial(loop, loopback(port))));
    });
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

  Route route() {
    Route route;
    loop_.run_and_wait([&] { route = link_->route(); });
    return route;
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
