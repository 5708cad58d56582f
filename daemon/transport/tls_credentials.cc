#include "daemon/transport/tls_credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <vector>

#include "common/posix.h"
#include "daemon/base/log.h"

namespace shuffled {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Reader = std::unique_ptr<BIO, decltype(&BIO_free)>;

Reader reader_of(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// OpenSSL would otherwise ask for one on the terminal.
int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Result<std::vector<Certificate>> certificates_in(const std::string& text) {
  const Reader reader = reader_of(text);
  std::vector<Certificate> found;
  ERR_clear_error();
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, no_password, nullptr)) {
    found.emplace_back(next, X509_free);
  }
  const bool reached_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  if (found.empty() || !reached_end) {
    return fail(Code::kInvalidArgument, "it is not a whole PEM certificate: {}", take_tls_error());
  }
  ERR_clear_error();
  return found;
}

Status use_certificate(SSL_CTX* context, const std::string& text) {
  const auto chain = certificates_in(text);
  SHUFFLED_TRY(chain);
  bool is_taken = SSL_CTX_use_certificate(context, chain->front().get()) == 1;
  for (const Certificate& issuer : std::span(*chain).subspan(1)) {
    is_taken = is_taken && SSL_CTX_add1_chain_cert(context, issuer.get()) == 1;
  }
  if (!is_taken) return fail(Code::kInvalidArgument, "{}", take_tls_error());
  if (X509_cmp_current_time(X509_get0_notAfter(chain->front().get())) < 0) {
    log::warning("this node's certificate has expired, so peers will refuse it");
  }
  return {};
}

Status use_key(SSL_CTX* context, const std::string& text) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(reader_of(text).get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  const bool is_taken = key && SSL_CTX_use_PrivateKey(context, key.get()) == 1 &&
                        SSL_CTX_check_private_key(context) == 1;
  ERR_clear_error();
  if (is_taken) return {};
  return fail(Code::kInvalidArgument, "{}",
              key ? "it is not the certificate's key" : "it is not an unencrypted PEM key");
}

Status use_authority(SSL_CTX* context, const std::string& text) {
  const auto authorities = certificates_in(text);
  SHUFFLED_TRY(authorities);
  for (const Certificate& authority : *authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) != 1) {
      return fail(Code::kInvalidArgument, "{}", take_tls_error());
    }
  }
  return {};
}

// The system's authorities are never loaded.
std::shared_ptr<SSL_CTX> new_context(const std::string& peer_name) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* raw = context.get();
  // AES-128 is the fastest where the processor has instructions for it.
  if (raw == nullptr || SSL_CTX_set_min_proto_version(raw, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(raw, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") != 1 ||
      X509_VERIFY_PARAM_set1_host(SSL_CTX_get0_param(raw), peer_name.data(), peer_name.size()) !=
          1) {
    return nullptr;
  }
  SSL_CTX_set_verify(raw, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  X509_VERIFY_PARAM_set_hostflags(
      SSL_CTX_get0_param(raw), X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  // So that an intermediate authority can be trusted without the root above it.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(raw), X509_V_FLAG_PARTIAL_CHAIN);
  // A resumed session would skip the check of the certificate.
  SSL_CTX_set_num_tickets(raw, 0);
  SSL_CTX_set_session_cache_mode(raw, SSL_SESS_CACHE_OFF);
  // Frames carry their lengths, so a cut is seen without TLS's own goodbye.
  SSL_CTX_set_options(raw, SSL_OP_IGNORE_UNEXPECTED_EOF);
  // Reads take several records at a time, and an idle connection holds no buffer.
  SSL_CTX_set_mode(raw, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(raw, 1);
  SSL_CTX_set_default_read_buffer_len(raw, 96 * kKiB);
  return context;
}

}  // namespace

Result<std::shared_ptr<TlsCredentials>> TlsCredentials::load(const TlsSettings& settings) {
  auto credentials = std::make_shared<TlsCredentials>(settings);
  SHUFFLED_TRY(credentials->reload());
  return credentials;
}

Status TlsCredentials::reload() {
  struct File {
    std::string_view setting;
    const std::filesystem::path& path;
    Status (*use)(SSL_CTX*, const std::string&);
  };
  const std::array<File, 3> files{{{"'tls.certificate'", settings_.certificate, use_certificate},
                                   {"'tls.key'", settings_.key, use_key},
                                   {"'tls.authority'", settings_.authority, use_authority}}};
  std::array<std::string, 3> contents;
  for (std::size_t i = 0; i < files.size(); ++i) {
    auto text = read_file(files[i].path);
    if (!text) return fail_in(files[i].setting, text.error());
    contents[i] = std::move(*text);
  }
  const std::scoped_lock lock(mutex_);
  if (context_ && contents == contents_) return {};
  auto context = new_context(settings_.peer_name);
  if (!context) return fail(Code::kInternal, "cannot set TLS up: {}", take_tls_error());
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (const Status used = files[i].use(context.get(), contents[i]); !used) {
      return fail_in(std::format("{}: {}", files[i].setting, files[i].path.string()), used.error());
    }
  }
  if (context_) log::info("loaded new TLS certificates");
  const bool has_new_authority = contents.back() != contents_.back();
  context_ = std::move(context);
  contents_ = std::move(contents);
  if (has_new_authority) ++trust_epoch_;
  return {};
}

TlsSession TlsCredentials::new_session() const {
  const std::scoped_lock lock(mutex_);
  return {SSL_new(context_.get()), SSL_free};
}

std::string take_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason was given";
}

}  // namespace shuffled
