#include "daemon/transport/tls_link.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace shuffled {
namespace {

using asio::ip::tcp;

struct FrameHeader {
  std::uint32_t message_size;
  std::uint32_t bulk_size;
};
static_assert(sizeof(FrameHeader) == 8);

// One byte stream, so bulk that nobody has collected holds up the messages behind it. OpenSSL works
// on the socket itself, which spares the two copies that Asio's own TLS stream makes.
class TlsLink : public Link, public std::enable_shared_from_this<TlsLink> {
 public:
  TlsLink(Loop& loop, tcp::socket socket, std::optional<tcp::endpoint> dial,
          std::shared_ptr<const TlsCredentials> credentials, Route route)
      : loop_(loop),
        socket_(std::move(socket)),
        dial_(std::move(dial)),
        credentials_(std::move(credentials)),
        trust_epoch_(credentials_->trust_epoch()),
        session_(credentials_->new_session()),
        route_(std::move(route)),
        turn_changed_(loop),
        bulk_settled_(loop) {}

  bool has_session() const { return session_ != nullptr; }

  void start(Handlers handlers) override {
    handlers_ = std::move(handlers);
    loop_.spawn(run(shared_from_this()));
  }

  Task<Status> send(std::string message, Buffer bulk) override {
    const auto self = shared_from_this();
    const std::uint64_t turn = ++last_turn_;
    while (!failure_ && turn != current_turn_) co_await turn_changed_.wait();
    const FrameHeader header{static_cast<std::uint32_t>(message.size()),
                             static_cast<std::uint32_t>(bulk.bytes.size())};
    message.insert(0, text_of(std::as_bytes(std::span(&header, 1))));
    Status sent = co_await write(bytes_of(message));
    if (sent && !bulk.bytes.empty()) sent = co_await write(bulk.bytes);
    pass_turn();
    co_return sent;
  }

  void close() override {
    is_closed_ = true;
    stop(make_error(Code::kUnavailable, "the connection is closed"));
  }

  Route route() const override { return route_; }

 private:
  class StreamBulk : public Bulk {
   public:
    StreamBulk(std::shared_ptr<TlsLink> link, std::size_t size)
        : link_(std::move(link)), size_(size) {}
    StreamBulk(const StreamBulk&) = delete;
    StreamBulk& operator=(const StreamBulk&) = delete;
    ~StreamBulk() override {
      if (!is_received_) link_->settle_bulk(size_);
    }

    std::size_t size() const override { return size_; }

    Task<Status> receive(Buffer into) override {
      SHUFFLED_CHECK(into.bytes.size() == size_ && !std::exchange(is_received_, true));
      const Status received = co_await link_->read(into.bytes);
      if (!received) link_->stop(received.error());
      link_->settle_bulk(0);
      co_return received;
    }

   private:
    std::shared_ptr<TlsLink> link_;
    std::size_t size_;
    bool is_received_ = false;
  };

  static Task<> run(std::shared_ptr<TlsLink> self) {
    Status outcome = co_await self->shake_hands();
    if (outcome) self->pass_turn();
    while (outcome) outcome = co_await self->read_frame();
    if (outcome.error().code == Code::kPermissionDenied && !self->dial_) co_await self->linger();
    self->stop(outcome.error());
    if (!self->is_closed_) self->handlers_.on_failure(self->failure_.value_or(outcome.error()));
  }

  Task<Status> shake_hands() {
    if (failure_) co_return Failure(*failure_);
    boost::system::error_code error;
    if (dial_) co_await socket_.async_connect(*dial_, redirect_error(asio::use_awaitable, error));
    if (!error) socket_.non_blocking(true, error);
    if (!error) socket_.set_option(tcp::no_delay(true), error);
    if (error) co_return fail(Code::kUnavailable, "{}", error.message());
    SSL_set_fd(session_.get(), socket_.native_handle());
    co_return co_await drive(
        [this](SSL* ssl) { return dial_ ? SSL_connect(ssl) : SSL_accept(ssl); });
  }

  Task<Status> read_frame() {
    FrameHeader header{};
    Status got = co_await read(std::as_writable_bytes(std::span(&header, 1)));
    SHUFFLED_CO_TRY(got);
    if (credentials_->trust_epoch() != trust_epoch_) {
      co_return fail(Code::kUnavailable, "the certificate authority has changed");
    }
    if (header.message_size > kMaxMessageBytes) {
      co_return fail(Code::kUnavailable, "the peer sent an oversized message");
    }
    std::string message(header.message_size, '\0');
    got = co_await read(std::as_writable_bytes(std::span(message)));
    SHUFFLED_CO_TRY(got);
    std::unique_ptr<Bulk> bulk;
    bytes_to_skip_ = 0;
    if (header.bulk_size > 0) {
      bytes_to_skip_.reset();
      bulk = std::make_unique<StreamBulk>(shared_from_this(), header.bulk_size);
    }
    handlers_.on_message(std::move(message), std::move(bulk));
    // A peer that never pauses must not keep the loop to itself.
    if (bytes_to_skip_) co_await asio::post(loop_.context(), asio::use_awaitable);
    while (!failure_ && !bytes_to_skip_) co_await bulk_settled_.wait();
    co_return co_await skip(bytes_to_skip_.value_or(0));
  }

  void settle_bulk(std::size_t unread) {
    bytes_to_skip_ = unread;
    bulk_settled_.notify_all();
  }

  Task<Status> skip(std::size_t size) {
    std::vector<std::byte> scrap(std::min(size, 64 * kKiB));
    for (; size > 0; size -= std::min(size, scrap.size())) {
      const Status got = co_await read(std::span(scrap).first(std::min(size, scrap.size())));
      SHUFFLED_CO_TRY(got);
    }
    co_return Status();
  }

  Task<Status> read(MutableBytes into) {
    return drive([into](SSL* ssl) mutable {
      for (std::size_t count = 0; !into.empty(); into = into.subspan(count)) {
        if (SSL_read_ex(ssl, into.data(), into.size(), &count) != 1) return 0;
      }
      return 1;
    });
  }

  Task<Status> write(Bytes bytes) {
    return drive([bytes](SSL* ssl) {
      std::size_t count = 0;
      return SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
    });
  }

  // Repeats a call of OpenSSL's, which returns 1 when it is done, as the socket allows.
  template <typename Step>
  Task<Status> drive(Step step) {
    while (!failure_) {
      ERR_clear_error();
      errno = 0;
      const int result = step(session_.get());
      if (result == 1) co_return Status();
      const int number = errno;
      const int cause = SSL_get_error(session_.get(), result);
      if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) {
        co_return explain(cause, number);
      }
      boost::system::error_code ignored;
      co_await socket_.async_wait(
          cause == SSL_ERROR_WANT_READ ? tcp::socket::wait_read : tcp::socket::wait_write,
          redirect_error(asio::use_awaitable, ignored));
    }
    co_return Failure(*failure_);
  }

  Failure explain(int cause, int number) const {
    if (cause != SSL_ERROR_SSL) {
      return fail(Code::kUnavailable, "{}",
                  number != 0 ? std::generic_category().message(number) : "Connection closed");
    }
    if (const auto verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
      ERR_clear_error();
      return fail(Code::kPermissionDenied, "its certificate is refused: {}",
                  X509_verify_cert_error_string(verdict));
    }
    const int reason = ERR_GET_REASON(ERR_peek_last_error());
    const int alert = reason - SSL_AD_REASON_OFFSET;
    if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) {
      return fail(Code::kPermissionDenied, "{}", take_tls_error());
    }
    if ((alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
        alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_DECRYPT_ERROR) {
      return fail(Code::kPermissionDenied, "it refuses this node's certificate: {}",
                  take_tls_error());
    }
    return fail(Code::kUnavailable, "TLS failed, so check that both use that transport: {}",
                take_tls_error());
  }

  // Closing with bytes unread would reset the connection, and lose the alert that says why.
  Task<> linger() {
    std::array<char, 512> scrap{};
    boost::system::error_code error;
    socket_.shutdown(tcp::socket::shutdown_send, error);
    while (!error) {
      co_await socket_.async_read_some(asio::buffer(scrap),
                                       redirect_error(asio::use_awaitable, error));
    }
  }

  void pass_turn() {
    ++current_turn_;
    turn_changed_.notify_all();
  }

  void stop(const Error& reason) {
    if (!failure_) failure_ = reason;
    boost::system::error_code ignored;
    socket_.close(ignored);
    turn_changed_.notify_all();
    bulk_settled_.notify_all();
  }

  Loop& loop_;
  tcp::socket socket_;
  std::optional<tcp::endpoint> dial_;
  std::shared_ptr<const TlsCredentials> credentials_;
  std::uint64_t trust_epoch_;
  TlsSession session_;
  Route route_;
  Handlers handlers_;
  std::optional<Error> failure_;
  bool is_closed_ = false;

  // Senders take numbered turns. Turn 0 is the handshake's.
  std::uint64_t last_turn_ = 0;
  std::uint64_t current_turn_ = 0;
  Signal turn_changed_;
  // Unset while the last frame's bulk is neither received nor declined.
  std::optional<std::size_t> bytes_to_skip_;
  Signal bulk_settled_;
};

}  // namespace

Result<std::shared_ptr<Link>> make_tls_link(Loop& loop, tcp::socket socket,
                                            std::optional<tcp::endpoint> dial,
                                            std::shared_ptr<const TlsCredentials> credentials,
                                            Route route) {
  auto link = std::make_shared<TlsLink>(loop, std::move(socket), std::move(dial),
                                        std::move(credentials), std::move(route));
  if (!link->has_session()) return fail(Code::kResourceExhausted, "{}", take_tls_error());
  return link;
}

}  // namespace shuffled
