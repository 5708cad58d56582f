#include "daemon/transport/tls_transport.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "daemon/transport/stream_transport.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

// OpenSSL works on the socket itself, which spares the two copies that Asio's own TLS stream makes.
class TlsLink : public StreamLink {
 public:
  TlsLink(Ends ends, std::shared_ptr<const TlsCredentials> credentials)
      : StreamLink(std::move(ends)),
        credentials_(std::move(credentials)),
        trust_epoch_(credentials_->trust_epoch()),
        session_(credentials_->new_session()) {}

  bool has_session() const { return session_ != nullptr; }

 private:
  Task<Status> shake_hands() override {
    SSL_set_fd(session_.get(), descriptor());
    return drive([this](SSL* ssl) { return has_dialled() ? SSL_connect(ssl) : SSL_accept(ssl); });
  }

  Status check_peer() const override {
    if (credentials_->trust_epoch() == trust_epoch_) return {};
    return fail(Code::kUnavailable, "the certificate authority has changed");
  }

  Task<Status> write(Bytes message, Buffer bulk) override {
    Status sent = co_await write_bytes(message);
    if (sent && !bulk.bytes.empty()) sent = co_await write_bytes(bulk.bytes);
    co_return sent;
  }

  Task<Status> read(MutableBytes into) override {
    return drive([into](SSL* ssl) mutable {
      for (std::size_t count = 0; !into.empty(); into = into.subspan(count)) {
        if (SSL_read_ex(ssl, into.data(), into.size(), &count) != 1) return 0;
      }
      return 1;
    });
  }

  Task<Status> write_bytes(Bytes bytes) {
    return drive([bytes](SSL* ssl) {
      std::size_t count = 0;
      return SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
    });
  }

  // Repeats a call of OpenSSL's, which returns 1 when it is done, as the socket allows.
  template <typename Step>
  Task<Status> drive(Step step) {
    while (state()) {
      ERR_clear_error();
      errno = 0;
      const int result = step(session_.get());
      if (result == 1) co_return Status();
      const int number = errno;
      const int cause = SSL_get_error(session_.get(), result);
      if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) {
        co_return explain(cause, number);
      }
      co_await wait_for(cause == SSL_ERROR_WANT_READ ? tcp::socket::wait_read
                                                     : tcp::socket::wait_write);
    }
    co_return state();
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

  std::shared_ptr<const TlsCredentials> credentials_;
  std::uint64_t trust_epoch_;
  TlsSession session_;
};

}  // namespace

std::unique_ptr<Transport> make_tls_transport(Loops& loops,
                                              std::shared_ptr<const TlsCredentials> credentials,
                                              std::string interface) {
  const auto make_link = [credentials = std::move(credentials)](
                             StreamLink::Ends ends) -> Result<std::shared_ptr<Link>> {
    auto link = std::make_shared<TlsLink>(std::move(ends), credentials);
    if (!link->has_session()) return fail(Code::kResourceExhausted, "{}", take_tls_error());
    return link;
  };
  return make_stream_transport(loops, {"tls", std::move(interface)}, make_link);
}

}  // namespace shuffled
