// Reads small blocks that have left the page cache, and are not merged.
//
// Left to page faults, they would come one at a time, with a seek each. Instead the disk is asked
// for many outputs at once, and for the partitions that the next reducers will want as well.
#pragma once

#include <span>

#include "daemon/store/shuffle.h"

namespace shuffled {

struct MappedOutput {
  StoredOutput output;
  // The start of its segment.
  Bytes mapped;
};

// Whether this thread has started any read from a disk since it last asked.
bool has_read_from_disk();

// Starts the reads, and waits only for the indexes. It takes about `bytes_each` of each output.
void read_ahead(std::span<const MappedOutput> outputs, PartitionRange wanted,
                std::size_t bytes_each);

}  // namespace shuffled
