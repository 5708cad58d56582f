// UCX's own settings, named as `ucx_info -c` names them but without "UCX_".
#pragma once

#include <map>
#include <string>

#include "common/error.h"

namespace shuffled {

using UcxSettings = std::map<std::string, std::string>;

// Checks a name and its value against UCX's own tables, and against what a rail can use.
Status check_ucx_setting(const std::string& name, const std::string& value);

// The operator's settings, over UCX_ variables in the environment, over our defaults. The
// environment has no say in the transports, since it is often meant for another program.
UcxSettings ucx_settings_in_effect(const UcxSettings& chosen);

// Whether NET_DEVICES allows it.
bool may_use_port(const UcxSettings& settings, const std::string& port);

// Changes the environment, so call it before any thread is started.
void apply_ucx_settings(const UcxSettings& settings);

}  // namespace shuffled
