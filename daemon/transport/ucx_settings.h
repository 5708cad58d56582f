// UCX's own settings, named as `ucx_info -c` names them but without "UCX_".
#pragma once

#include <map>
#include <string>

#include "common/error.h"
#include "daemon/transport/network.h"

namespace shuffled {

using UcxSettings = std::map<std::string, std::string>;

// Checks a name and its value against UCX's own tables.
Status check_ucx_setting(const std::string& name, const std::string& value);

// The operator's settings, over UCX_ variables in the environment, over our defaults.
UcxSettings ucx_settings_in_effect(const Binding& binding, const UcxSettings& chosen);

// As above, but with nothing that uses TCP. Fails if the settings ask for something that does.
Result<UcxSettings> ucx_settings_for_rdma_only(const Binding& binding, const UcxSettings& chosen);

// Whether data may move by UCX's TCP transport.
bool uses_tcp(const UcxSettings& settings);
// The first and last port that it may listen on. Both are 0 if the kernel chooses.
std::pair<int, int> tcp_port_range(const UcxSettings& settings);

// Changes the environment, so call it before any thread is started.
void apply_ucx_settings(const UcxSettings& settings);

}  // namespace shuffled
