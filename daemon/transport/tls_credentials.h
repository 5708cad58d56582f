// This node's certificate, and the authority that vouches for peers.
#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

#include "common/error.h"

struct ssl_st;
struct ssl_ctx_st;

namespace shuffled {

// The files are PEM.
struct TlsSettings {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path authority;
  // A name that every peer's certificate must have, or empty.
  std::string peer_name;
};

using TlsSession = std::unique_ptr<ssl_st, void (*)(ssl_st*)>;

// Safe to use from any thread.
class TlsCredentials {
 public:
  static Result<std::shared_ptr<TlsCredentials>> load(const TlsSettings& settings);
  explicit TlsCredentials(TlsSettings settings) : settings_(std::move(settings)) {}

  // Reads the files again. If they are not a valid set, the last one stays in use.
  Status reload();

  // Null if there is no memory.
  TlsSession new_session() const;
  // Rises when the authority changes, after which peers must be verified again.
  std::uint64_t trust_epoch() const { return trust_epoch_; }

 private:
  const TlsSettings settings_;
  std::atomic<std::uint64_t> trust_epoch_ = 0;
  // Guards all below.
  mutable std::mutex mutex_;
  std::array<std::string, 3> contents_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// The reason for this thread's last failure in OpenSSL.
std::string take_tls_error();

}  // namespace shuffled
