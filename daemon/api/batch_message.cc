#include "daemon/api/batch_message.h"

#include <cstring>

#include "common/checksum.h"
#include "proto/convert.h"

namespace shuffled {

Status describe_batch(const FetchPlan& plan, const Fetch::Batch& batch, bool verify,
                      v1::Batch& message) {
  const BatchLayout& layout = batch.layout;
  *message.mutable_next() = to_proto(layout.next);
  if (layout.piece_count == 0) return {};

  const Bytes bytes = batch.space->buffer().bytes;
  const auto count = static_cast<int>(layout.piece_count);
  for (auto* column : {message.mutable_map_indexes(), message.mutable_partitions(),
                       message.mutable_lengths(), message.mutable_checksums()}) {
    column->Reserve(count);
  }
  Bytes data = bytes.first(layout.data_size);
  for (std::size_t i = 0; i < layout.piece_count; ++i) {
    // Copied before it is checked, since the client can write to its window.
    PieceRow row{};
    std::memcpy(&row, &bytes[layout.data_size + i * sizeof row], sizeof row);
    if (row.length > data.size() || row.map_index >= plan.map_ids.size()) break;
    if (verify && checksum_of(data.first(row.length)) != row.checksum) {
      return checksum_mismatch(*batch.source, plan.shuffle, MapId{plan.map_ids[row.map_index]},
                               row.partition);
    }
    data = data.subspan(row.length);
    message.add_map_indexes(row.map_index);
    message.add_partitions(row.partition);
    message.add_lengths(row.length);
    message.add_checksums(row.checksum);
  }
  if (message.lengths_size() != count || !data.empty()) {
    return fail(Code::kInternal,
                "a batch's piece table was damaged on its way, or overwritten in the window");
  }

  if (const std::optional<Region>& region = batch.space->region()) {
    message.mutable_region()->set_offset(region->offset());
    message.mutable_region()->set_length(layout.data_size);
  } else {
    message.set_data(batch.space->take_heap());
    message.mutable_data()->resize(layout.data_size);
  }
  return {};
}

}  // namespace shuffled
