#include "daemon/transport/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <vector>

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

}  // namespace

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

std::string take_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason was given";
}

}  // namespace shuffled
