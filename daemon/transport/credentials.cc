#include "daemon/transport/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>

#include "common/posix.h"
#include "common/text.h"
#include "daemon/base/log.h"
#include "daemon/transport/certificates.h"
#include "daemon/transport/cluster_key.h"

namespace shuffled {
namespace {

using Keys = std::vector<std::string>;
using Context = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

unsigned derive(const std::string& text, unsigned char* into) {
  ::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), into);
  return SHA256_DIGEST_LENGTH;
}

// It is sent in the clear, to say which key is meant.
std::string identity_of(const std::string& key) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  derive("shuffled identity " + key, digest.data());
  return to_hex(std::as_bytes(std::span(digest)).first(16));
}

const Keys& keys_of(SSL* session) {
  return *static_cast<const Keys*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)));
}

unsigned offer_key(SSL* session, const char* /*hint*/, char* identity, unsigned identity_room,
                   unsigned char* secret, unsigned /*room*/) {
  const std::string& key = keys_of(session).front();
  identity[identity_of(key).copy(identity, identity_room - 1)] = '\0';
  return derive("shuffled secret " + key, secret);
}

unsigned find_key(SSL* session, const char* identity, unsigned char* secret, unsigned /*room*/) {
  const auto key = std::ranges::find(keys_of(session), identity, identity_of);
  return key == keys_of(session).end() ? 0 : derive("shuffled secret " + *key, secret);
}

// The system's authorities are never loaded. So under a key, no certificate is good.
Result<Context> new_context(const std::string& peer_name) {
  Context context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* raw = context.get();
  if (raw == nullptr || SSL_CTX_set_min_proto_version(raw, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(raw, "TLS_AES_128_GCM_SHA256") != 1 ||
      X509_VERIFY_PARAM_set1_host(SSL_CTX_get0_param(raw), peer_name.data(), peer_name.size()) !=
          1) {
    return fail(Code::kInternal, "cannot set TLS up: {}", take_tls_error());
  }
  SSL_CTX_set_verify(raw, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  X509_VERIFY_PARAM_set_hostflags(
      SSL_CTX_get0_param(raw), X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  // So that an intermediate authority can be trusted without the root above it.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(raw), X509_V_FLAG_PARTIAL_CHAIN);
  // A resumed session would skip the proof.
  SSL_CTX_set_num_tickets(raw, 0);
  SSL_CTX_set_session_cache_mode(raw, SSL_SESS_CACHE_OFF);
  // Frames carry their lengths, so a cut is seen without TLS's own goodbye.
  SSL_CTX_set_options(raw, SSL_OP_IGNORE_UNEXPECTED_EOF);
  // An idle connection holds no buffer.
  SSL_CTX_set_mode(raw, SSL_MODE_RELEASE_BUFFERS);
  // Bulk bytes follow a record on the socket, and are not OpenSSL's to read.
  SSL_CTX_set_read_ahead(raw, 0);
  return context;
}

}  // namespace

struct Credentials::Loaded {
  Context context;
  Keys keys;
};

Status Credentials::load() {
  if (files_.cluster_key.empty()) return load_certificates();
  const Status loaded = load_keys();
  return loaded ? loaded : fail_in("'peers.key_file'", loaded.error());
}

Status Credentials::load_keys() {
  const auto keys = read_key_file(files_.cluster_key);
  SHUFFLED_TRY(keys);
  if (*keys == contents_) return {};
  auto context = new_context("");
  SHUFFLED_TRY(context);
  auto loaded = std::make_shared<Loaded>(std::move(*context), *keys);
  SSL_CTX_set_app_data(loaded->context.get(), &loaded->keys);
  SSL_CTX_set_psk_client_callback(loaded->context.get(), offer_key);
  SSL_CTX_set_psk_server_callback(loaded->context.get(), find_key);
  const auto is_dropped = [&](const std::string& key) {
    return !std::ranges::contains(*keys, key);
  };
  use(std::move(loaded), std::ranges::any_of(std::exchange(contents_, *keys), is_dropped));
  return {};
}

Status Credentials::load_certificates() {
  struct File {
    std::string_view setting;
    const std::filesystem::path& path;
    Status (*use)(SSL_CTX*, const std::string&);
  };
  const std::array<File, 3> files{{{"'tls.certificate'", files_.certificate, use_certificate},
                                   {"'tls.key'", files_.key, use_key},
                                   {"'tls.authority'", files_.authority, use_authority}}};
  std::vector<std::string> contents;
  for (const File& file : files) {
    auto text = read_file(file.path);
    if (!text) return fail_in(file.setting, text.error());
    contents.push_back(std::move(*text));
  }
  if (contents == contents_) return {};
  auto context = new_context(files_.peer_name);
  SHUFFLED_TRY(context);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (const Status used = files[i].use(context->get(), contents[i]); !used) {
      return fail_in(std::format("{}: {}", files[i].setting, files[i].path.string()), used.error());
    }
  }
  use(std::make_shared<Loaded>(std::move(*context)),
      !contents_.empty() && contents.back() != contents_.back());
  contents_ = std::move(contents);
  return {};
}

void Credentials::use(std::shared_ptr<const Loaded> loaded, bool trusts_less) {
  const Lock lock(mutex_);
  if (loaded_) log::info("loaded new {}", loaded->keys.empty() ? "TLS certificates" : "keys");
  loaded_ = std::move(loaded);
  if (trusts_less) ++trust_epoch_;
}

void Credentials::reload() {
  const Status outcome = load();
  const std::string problem = outcome ? "" : outcome.error().message;
  if (std::exchange(last_problem_, problem) != problem && !outcome) {
    log::warning("{}; what was loaded before stays in use", problem);
  }
}

std::shared_ptr<SSL> Credentials::new_session(bool dials) const {
  const Lock lock(mutex_);
  // The context points to the keys, so a session keeps both.
  std::shared_ptr<SSL> session(SSL_new(loaded_->context.get()),
                               [loaded = loaded_](SSL* ended) { SSL_free(ended); });
  // To OpenSSL a key is a resumed session, which a server that verifies peers must have a name for.
  constexpr unsigned char kName = 's';
  if (session && !dials) SSL_set_session_id_context(session.get(), &kName, 1);
  return session;
}

Failure Credentials::explain(const SSL* session) const {
  const auto verdict = SSL_get_verify_result(session);
  const int reason = ERR_GET_REASON(ERR_peek_last_error());
  const std::string detail = take_tls_error();
  const bool is_refused =
      reason > SSL_AD_REASON_OFFSET && reason != SSL_AD_REASON_OFFSET + SSL_AD_BAD_RECORD_MAC;
  const bool has_no_proof =
      reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE || reason == SSL_R_NO_SHARED_CIPHER ||
      reason == SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM || reason == SSL_R_BINDER_DOES_NOT_VERIFY;
  if (verdict == X509_V_OK && !is_refused && !has_no_proof) {
    return fail(Code::kUnavailable, "TLS failed: {}", detail);
  }
  if (!files_.cluster_key.empty()) {
    return fail(Code::kPermissionDenied,
                "{} the cluster key in {}; give every node a copy of the same file",
                verdict == X509_V_OK ? "it does not have" : "it has a certificate in place of",
                files_.cluster_key.string());
  }
  if (verdict != X509_V_OK) {
    return fail(Code::kPermissionDenied, "its certificate is refused: {}",
                X509_verify_cert_error_string(verdict));
  }
  return fail(Code::kPermissionDenied, "{}{}",
              is_refused ? "it refuses this node's certificate: " : "", detail);
}

}  // namespace shuffled
