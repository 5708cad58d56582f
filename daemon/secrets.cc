#include "daemon/secrets.h"

namespace shuffled {

Result<std::unique_ptr<Secrets>> Secrets::load(const Config& config) {
  auto secrets = std::make_unique<Secrets>();
  auto allowed = Subnets::parse(config.allowed_peers);
  SHUFFLED_TRY(allowed);
  secrets->trust_.allowed = std::move(*allowed);
  secrets->trust_.most_connections = config.most_peers;
  secrets->key_file_ = config.cluster_key_file;
  if (!secrets->key_file_.empty()) SHUFFLED_TRY(secrets->trust_.keys.load(secrets->key_file_));
  if (config.transport != TransportKind::kTls) return secrets;
  auto tls = TlsCredentials::load(
      {config.tls_certificate, config.tls_key, config.tls_authority, config.tls_peer_name});
  SHUFFLED_TRY(tls);
  secrets->tls_ = std::move(*tls);
  return secrets;
}

void Secrets::reload() {
  // If it is taken, the last attempt still hangs.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const Status keys = key_file_.empty() ? Status() : trust_.keys.load(key_file_);
  const Status certificates = tls_ ? tls_->reload() : Status();
  const Status& outcome = keys ? certificates : keys;
  const std::string problem = outcome ? "" : outcome.error().message;
  if (!problem.empty() && problem != last_problem_) {
    log::warning("{}; what was loaded before stays in use", problem);
  }
  last_problem_ = problem;
}

}  // namespace shuffled
