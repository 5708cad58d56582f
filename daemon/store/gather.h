// Copies the selected blocks of many outputs into one batch.
#pragma once

#include "daemon/store/batch.h"
#include "daemon/store/mapping_cache.h"
#include "daemon/store/shuffle.h"

namespace shuffled {

// Fills `into`, which has at least kMinBatchBytes. A failure after the first piece only ends the
// batch early, and the next call reports it. May block on the disk.
Result<BatchLayout> gather(const Shuffle& shuffle, MappingCache& mappings,
                           const Selection& selection, MutableBytes into);

}  // namespace shuffled
