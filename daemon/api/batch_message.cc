#include "daemon/api/batch_message.h"

#include <cstring>
#include <vector>

#include "common/checksum.h"
#include "proto/convert.h"

namespace shuffled {
namespace {

Failure damaged_table() {
  return fail(Code::kInternal,
              "a batch's piece table was damaged on its way, or overwritten in the window");
}

}  // namespace

Status describe_batch(const FetchPlan& plan, const Fetch::Batch& batch, bool verify,
                      v1::Batch& message) {
  const BatchLayout& layout = batch.layout;
  *message.mutable_next() = to_proto(layout.next);
  if (layout.piece_count == 0) return layout.data_size == 0 ? Status() : damaged_table();

  // Copied before it is checked, since the client can write to its window.
  const Bytes bytes = batch.space->buffer().bytes;
  std::vector<PieceRow> rows(layout.piece_count);
  std::memcpy(rows.data(), &bytes[layout.data_size], rows.size() * sizeof(PieceRow));
  if (checksum_of(std::as_bytes(std::span(rows))) != layout.table_checksum) return damaged_table();

  for (auto* column : {message.mutable_map_indexes(), message.mutable_partitions(),
                       message.mutable_lengths(), message.mutable_checksums()}) {
    column->Reserve(static_cast<int>(rows.size()));
  }
  Bytes data = bytes.first(layout.data_size);
  for (const PieceRow& row : rows) {
    if (row.length > data.size() || row.map_index >= plan.map_ids.size()) return damaged_table();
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
  if (!data.empty()) return damaged_table();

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
