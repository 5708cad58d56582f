#pragma once

#include "daemon/fetch/fetch.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled {

// Describes a batch to the client, and moves an inline batch's bytes into the message. With
// `verify`, also checks every piece against its checksum.
Status describe_batch(const FetchPlan& plan, const Fetch::Batch& batch, bool verify,
                      v1::Batch& message);

}  // namespace shuffled
