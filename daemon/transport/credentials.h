// What a daemon proves itself with in a TLS 1.3 handshake: the cluster key, or a certificate.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/threads.h"

struct ssl_st;

namespace shuffled {

// Safe to use from any thread, but load() and reload() are for one at a time.
class Credentials {
 public:
  // Either a key file, or all three PEM files.
  struct Files {
    std::filesystem::path cluster_key;
    std::filesystem::path certificate;
    std::filesystem::path key;
    std::filesystem::path authority;
    // A name that every peer's certificate must have, or empty.
    std::string peer_name;
  };

  explicit Credentials(Files files) : files_(std::move(files)) {}

  // If the files are not a valid set, the last one stays in use.
  Status load();
  // The same for a running daemon, which logs each new problem once.
  void reload();

  // Null if there is no memory.
  std::shared_ptr<ssl_st> new_session(bool dials) const;
  // Explains this thread's last failure in OpenSSL.
  Failure explain(const ssl_st* session) const;
  // Rises when a key is dropped or the authority changes. Peers must then prove themselves again.
  std::uint64_t trust_epoch() const { return trust_epoch_; }

 private:
  struct Loaded;

  Status load_keys();
  Status load_certificates();
  void use(std::shared_ptr<const Loaded> loaded, bool trusts_less);

  const Files files_;
  std::atomic<std::uint64_t> trust_epoch_ = 0;
  std::vector<std::string> contents_;
  std::string last_problem_;
  mutable Mutex mutex_;
  std::shared_ptr<const Loaded> loaded_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
