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

// Those that are listed, with those of the file, unless its path is empty, and of the scripts,
// which it runs.
Result<Declared> gather_declared(Declared listed, const std::filesystem::path& resources_file,
                                 const std::vector<std::filesystem::path>& discovery_scripts);

}  // namespace shuffled::inventory
