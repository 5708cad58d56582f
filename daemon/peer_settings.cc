#include "daemon/peer_settings.h"

#include <net/if.h>

#include "daemon/store/batch.h"
#include "daemon/transport/cluster_key.h"
#include "daemon/transport/subnets.h"
#include "daemon/transport/ucx_settings.h"

namespace shuffled {

static_assert(kLargestBatchSetting <= kMaxBatchBytes);

Status check_peer_settings(const Config& config) {
  if (const auto subnets = Subnets::parse(config.allowed_peers); !subnets) {
    return fail_in("'peers.allow'", subnets.error());
  }
  for (const auto& [name, value] : config.ucx) {
    const Status fits = check_ucx_setting(name, value);
    if (!fits) return fail_in(std::format("'ucx.{}'", name), fits.error());
  }
  return {};
}

Result<std::unique_ptr<Credentials>> load_credentials(Config& config, bool may_make_key) {
  if (config.cluster_key_file.empty() && config.tls_certificate.empty()) {
    if (!config.listen) return nullptr;
    const std::filesystem::path path = default_key_file();
    if (const Status made = may_make_key ? make_key_file(path) : Status(); !made) {
      return fail_in("no cluster key can be made, so name one in 'peers.key_file'", made.error());
    }
    if (std::error_code ignored; !may_make_key && !exists(path, ignored)) return nullptr;
    config.cluster_key_file = path;
  }
  auto credentials = std::make_unique<Credentials>(
      Credentials::Files{config.cluster_key_file, config.tls_certificate, config.tls_key,
                         config.tls_authority, config.tls_peer_name});
  SHUFFLED_TRY(credentials->load());
  return credentials;
}

Result<Binding> bind_listen(Config& config, const HostPort& listen) {
  auto binding = resolve_listen(listen);
  if (!binding) return fail_in("'listen'", binding.error());
  if (config.transport == TransportKind::kRdma && binding->is_loopback()) {
    return fail(Code::kInvalidArgument, "'transport': it is 'rdma', but loopback has no RDMA");
  }
  config.listen = binding->address;
  HostPort advertised = config.advertise.value_or(HostPort{binding->reachable_ip});
  if (advertised.port == 0) advertised.port = listen.port;
  config.advertise = std::move(advertised);
  if (config.allowed_peers.empty()) config.allowed_peers = binding->subnets;
  config.ucx = ucx_settings_in_effect(config.ucx);
  return binding;
}

bool is_worth_waiting_for(const HostPort& listen) {
  return listen.host == "rdma" || ::if_nametoindex(listen.host.c_str()) != 0;
}

}  // namespace shuffled
