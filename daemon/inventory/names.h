// What an operator may call a resource and its devices.
#pragma once

#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled::inventory {

Status check_resource_name(const std::string& name);
Status check_device_ids(const std::vector<std::string>& ids);

}  // namespace shuffled::inventory
