#include "daemon/transport/ucx_settings.h"

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <ranges>
#include <vector>

extern "C" {
#include <ucs/config/global_opts.h>
#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
}

#include "daemon/base/log.h"

namespace shuffled {
namespace {

// Only host memory is moved, and loading CUDA would open every GPU.
constexpr const char* kModules = "^cuda,rocm,ze";

UcxSettings defaults_for(const Binding& binding) {
  std::string devices;
  for (const std::string& device : binding.devices) {
    devices += (devices.empty() ? "" : ",") + device;
  }
  UcxSettings settings{
      {"NET_DEVICES", devices},
      // TCP stays beside RDMA, for peers that have no RDMA device.
      {"TLS", binding.has_rdma ? "rc,tcp" : "tcp"},
      // Data still goes by RDMA. One manager spares UCX a fallback for peers that have none.
      {"SOCKADDR_TLS_PRIORITY", "tcp"},
      // Lets a restarted daemon take its port again at once.
      {"CM_REUSEADDR", "y"},
      // Five times the throughput of the default segments. All nodes must agree on them.
      {"TCP_TX_SEG_SIZE", "256K"},
      {"TCP_RX_SEG_SIZE", "256K"},
      // A filtered port must not stall the worker.
      {"TCP_CONN_NB", "y"},
      {"TCP_AF_PRIO", binding.address.host.contains(':') ? "inet6,inet" : "inet,inet6"},
      // Long-lived memory is registered once. A cache for the rest would be unbounded, and needs
      // hooks in the allocator.
      {"RCACHE_ENABLE", "n"},
      {"MEMTYPE_CACHE", "n"},
      {"MODULES", kModules},
      // Our own heartbeat does this job, and UCX would add a lane to each connection for it.
      {"KEEPALIVE_INTERVAL", "inf"},
  };
  // Over TCP, a put lands straight in the window, where the automatic choice copies once more.
  if (!binding.has_rdma) settings["RNDV_SCHEME"] = "put_zcopy";
  // UCX would split a transfer between RDMA and a TCP lane that it rates nearly as fast. This only
  // changes the rating.
  if (binding.has_rdma) settings["TCP_MAX_BW"] = "10MBps";
  return settings;
}

UcxSettings overridden(UcxSettings settings, const UcxSettings& chosen) {
  // It has no default of ours, but bounds the direct port too.
  if (std::getenv("UCX_TCP_PORT_RANGE") != nullptr) settings["TCP_PORT_RANGE"];
  for (auto& [name, value] : settings) {
    if (const char* inherited = std::getenv(("UCX_" + name).c_str())) value = inherited;
  }
  for (const auto& [name, value] : chosen) settings[name] = value;
  return settings;
}

// UCX fixes this signature.
using LogComponent = const ucs_log_component_config_t*;

ucs_log_func_rc_t drop_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                           ucs_log_level_t /*level*/, LogComponent /*component*/,
                           const char* /*format*/, va_list /*arguments*/) {
  return UCS_LOG_FUNC_RC_STOP;
}

ucs_log_func_rc_t forward_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                              ucs_log_level_t level, LogComponent /*component*/, const char* format,
                              va_list arguments) {
  std::array<char, 2 * kKiB> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  const bool is_problem = level <= UCS_LOG_LEVEL_WARN;
  log::write(is_problem ? log::Level::kWarning : log::Level::kInfo,
             std::format("ucx: {}", text.data()));
  return UCS_LOG_FUNC_RC_STOP;
}

// A transport's table is registered when its module is loaded.
void load_tables() {
  ucp_config_t* config = nullptr;
  if (ucp_config_read(nullptr, nullptr, &config) == UCS_OK) ucp_config_release(config);
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) == UCS_OK) uct_release_component_list(components);
}

ucs_status_t try_in_table(const ucs_config_global_list_entry_t& table, const std::string& name,
                          const std::string& value) {
  if (table.table == nullptr || table.size == 0) return UCS_ERR_NO_ELEM;
  std::vector<std::max_align_t> options(table.size / sizeof(std::max_align_t) + 1);
  if (ucs_config_parser_set_default_values(options.data(), table.table) != UCS_OK) {
    return UCS_ERR_NO_ELEM;
  }
  const ucs_status_t status = ucs_config_parser_set_value(options.data(), table.table, table.prefix,
                                                          name.c_str(), value.c_str());
  ucs_config_parser_release_opts(options.data(), table.table);
  return status;
}

}  // namespace

Status check_ucx_setting(const std::string& name, const std::string& value) {
  bool known = false;
  bool valid = true;
  ucs_log_push_handler(drop_log);
  ucs_global_opts_set_value("MODULES", kModules);
  load_tables();
  for (const ucs_list_link_t* link = ucs_config_global_list.next; link != &ucs_config_global_list;
       link = link->next) {
    const ucs_status_t status =
        try_in_table(*ucs_container_of(link, ucs_config_global_list_entry_t, list), name, value);
    known = known || status != UCS_ERR_NO_ELEM;
    valid = valid && (status == UCS_OK || status == UCS_ERR_NO_ELEM);
  }
  ucs_log_pop_handler();
  // UCX would match a wildcard here, but not in the environment.
  if (!known || name.find_first_of("*?[=") != std::string::npos) {
    return fail(Code::kInvalidArgument, "UCX has no such setting; `ucx_info -cf` lists them");
  }
  if (!valid) {
    return fail(Code::kInvalidArgument,
                "UCX does not accept the value '{}'; `ucx_info -cf` gives its syntax", value);
  }
  return {};
}

UcxSettings ucx_settings_in_effect(const Binding& binding, const UcxSettings& chosen) {
  return overridden(defaults_for(binding), chosen);
}

Result<UcxSettings> ucx_settings_for_rdma_only(const Binding& binding, const UcxSettings& chosen) {
  if (!binding.has_rdma) {
    return fail(Code::kFailedPrecondition, "it is 'rdma', but {} has no active RDMA port",
                binding.interface);
  }
  Binding ports = binding;
  std::erase_if(ports.devices, [](const std::string& device) { return !device.contains(':'); });
  UcxSettings settings = defaults_for(ports);
  settings["TLS"] = "rc";
  settings["SOCKADDR_TLS_PRIORITY"] = "rdmacm";
  settings = overridden(std::move(settings), chosen);
  const bool is_all_rdma =
      std::ranges::all_of(std::views::split(settings["TLS"], ','), [](const auto& part) {
        const std::string_view name(part);
        return name == "ib" || name.starts_with("rc") || name.starts_with("dc") ||
               name.starts_with("ud");
      });
  if (!is_all_rdma || settings["SOCKADDR_TLS_PRIORITY"] != "rdmacm") {
    return fail(Code::kInvalidArgument,
                "it is 'rdma', but UCX's TLS={} and SOCKADDR_TLS_PRIORITY={} may open TCP ports",
                settings["TLS"], settings["SOCKADDR_TLS_PRIORITY"]);
  }
  return settings;
}

bool uses_tcp(const UcxSettings& settings) {
  const auto found = settings.find("TLS");
  if (found == settings.end()) return false;
  const std::string& names = found->second;
  return names == "all" || names.contains("tcp") != names.starts_with('^');
}

std::pair<int, int> tcp_port_range(const UcxSettings& settings) {
  const auto found = settings.find("TCP_PORT_RANGE");
  if (found == settings.end()) return {0, 0};
  char* rest = nullptr;
  const auto first = static_cast<int>(std::strtol(found->second.c_str(), &rest, 10));
  return {first, *rest == '-' ? static_cast<int>(std::strtol(rest + 1, nullptr, 10)) : first};
}

// The environment is the one way in that honours UCX's inherited prefixes, such as IB_ for every
// verbs transport. Its global options were read when the library loaded, and are set directly.
void apply_ucx_settings(const UcxSettings& settings) {
  static std::once_flag once;
  std::call_once(once, ucs_log_push_handler, forward_log);
  for (const auto& [name, value] : settings) {
    if (ucs_global_opts_set_value(name.c_str(), value.c_str()) == UCS_OK) continue;
    ::setenv(("UCX_" + name).c_str(), value.c_str(), 1);
  }
}

}  // namespace shuffled
