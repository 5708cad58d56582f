#include "daemon/transport/ucx_settings.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

extern "C" {
#include <ucs/config/global_opts.h>
#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
}

#include "daemon/base/log.h"

namespace shuffled {
namespace {

// Only host memory is moved, loading CUDA would open every GPU, and nothing listens.
constexpr const char* kModules = "^cuda,rocm,ze,rdmacm";

Status check_for_rails(const std::string& name, const std::string& value) {
  if (name.starts_with("TCP_") || name.starts_with("CM_") || name.starts_with("RDMA_CM_") ||
      name == "SOCKADDR_TLS_PRIORITY") {
    return fail(
        Code::kInvalidArgument,
        "UCX no longer listens or uses TCP, and the listen port is the only one; remove it");
  }
  // With dc, a peer could go on reading a buffer after its endpoint was closed.
  const auto is_fit = [](std::string_view one) {
    return (one.starts_with("rc") && one != "rc_gda") || one.starts_with("ud") || one == "srd";
  };
  const std::vector<std::string_view> names = absl::StrSplit(value, ',');
  if (name != "TLS" || std::ranges::all_of(names, is_fit)) return {};
  return fail(Code::kInvalidArgument,
              "UCX may use only rc, ud and srd, not '{}'; remove it, or set 'transport' to \"tcp\" "
              "to do without RDMA",
              value);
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
  SHUFFLED_TRY(check_for_rails(name, value));
  bool known = false;
  bool valid = true;
  ucs_log_push_handler(drop_log);
  ucs_global_opts_set_value("MODULES", kModules);
  load_tables();
  for (const ucs_list_link_t* link = ucs_config_global_list.next; link != &ucs_config_global_list;
       link = link->next) {
    // Not ucs_container_of(), which goes through a null pointer.
    const auto* table = reinterpret_cast<const ucs_config_global_list_entry_t*>(
        reinterpret_cast<const char*>(link) - offsetof(ucs_config_global_list_entry_t, list));
    const ucs_status_t status = try_in_table(*table, name, value);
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

UcxSettings ucx_settings_in_effect(const UcxSettings& chosen) {
  UcxSettings settings{
      // The reader's device then ends a transfer by itself, whatever becomes of the source.
      {"RNDV_SCHEME", "get_zcopy"},
      // Long-lived memory is registered once. A cache for the rest would be unbounded, and needs
      // hooks in the allocator.
      {"RCACHE_ENABLE", "n"},
      {"MEMTYPE_CACHE", "n"},
      {"MODULES", kModules},
  };
  for (const std::string name : {"RNDV_SCHEME", "RCACHE_ENABLE", "MEMTYPE_CACHE", "MODULES",
                                 "NET_DEVICES", "IB_GID_INDEX", "IB_ROCE_SUBNETS", "IB_PKEY"}) {
    if (const char* inherited = std::getenv(("UCX_" + name).c_str())) settings[name] = inherited;
  }
  for (const auto& [name, value] : chosen) settings[name] = value;
  return settings;
}

bool may_use_port(const UcxSettings& settings, const std::string& port) {
  const auto found = settings.find("NET_DEVICES");
  if (found == settings.end() || found->second == "all") return true;
  const std::vector<std::string> named = absl::StrSplit(absl::StripPrefix(found->second, "^"), ',');
  const bool is_named = std::ranges::contains(named, port) ||
                        std::ranges::contains(named, port.substr(0, port.find(':')));
  return is_named != found->second.starts_with('^');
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
