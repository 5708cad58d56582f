#pragma once

#include "daemon/store/shuffle.h"

namespace shuffled {

// Reads all of an output. True only if it is sure to fail a fetch.
bool is_damaged(const StoredOutput& output, MappingCache& mappings);

}  // namespace shuffled
