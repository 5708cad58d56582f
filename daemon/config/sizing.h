// The settings that follow from the machine.
#pragma once

#include <set>
#include <string>

#include "daemon/config/config.h"

namespace shuffled {

// Works out those that are not among the `given` names.
void size_to(const Capacity& machine, const std::set<std::string>& given, Config& config);

}  // namespace shuffled
