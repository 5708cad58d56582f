// What peers are judged by, kept in step with its files while the daemon runs.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "daemon/config/config.h"
#include "daemon/peer/trust.h"
#include "daemon/transport/tls_credentials.h"

namespace shuffled {

// Safe to use from any thread.
class Secrets {
 public:
  static Result<std::unique_ptr<Secrets>> load(const Config& config);

  // Files that are not valid are logged, once, and those from before stay in use. It may block.
  void reload();

  const PeerTrust& trust() const { return trust_; }
  // Null under any other transport.
  std::shared_ptr<const TlsCredentials> tls() const { return tls_; }

 private:
  std::filesystem::path key_file_;
  PeerTrust trust_;
  std::shared_ptr<TlsCredentials> tls_;
  // Guards last_problem_.
  std::mutex mutex_;
  std::string last_problem_;
};

}  // namespace shuffled
