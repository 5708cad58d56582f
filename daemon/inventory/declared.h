// Resources that the operator names, directly or in Spark's own formats.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled::inventory {

// The ids of each resource's devices.
using Declared = std::map<std::string, std::vector<std::string>>;

Status check_resource_name(const std::string& name);
Status check_device_ids(const std::vector<std::string>& ids);

// These add the ids that are not there yet.
Status add_resources_file(const std::filesystem::path& path, Declared& declared);
Status add_discovery_script(const std::filesystem::path& path, Declared& declared);

}  // namespace shuffled::inventory
