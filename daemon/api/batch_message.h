#pragma once

#include <cstdint>
#include <vector>

#include "daemon/fetch/fetch.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled {

// Describes a batch to the client, and moves an inline batch's bytes into the message. With
// `verify`, also checks every piece against its checksum.
Status describe_batch(const FetchPlan& plan, const Fetch::Batch& batch, bool verify,
                      v1::Batch& message);

// Takes the pieces that the client has read already off the front of both `skipped`, which holds
// their checksums, and a described batch. Fails if the batch begins with other pieces.
Status skip_pieces(const FetchPlan& plan, const Fetch::Batch& batch,
                   std::vector<std::uint32_t>& skipped, v1::Batch& message);

}  // namespace shuffled
