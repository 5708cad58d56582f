// Blocks are never interleaved, so a reader of many sources can leave one only where a block ends.
#pragma once

#include "daemon/base/splices.h"
#include "daemon/store/batch.h"

namespace shuffled {

// Takes a block that is cut short off the end of a gathered batch, unless it has no other.
BatchLayout keep_whole_blocks(const BatchLayout& layout, PartitionRange partitions,
                              MutableBytes batch, Splices* splices = nullptr);

}  // namespace shuffled
