#include "daemon/api/batch_message.h"

#include <algorithm>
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

Failure published_anew(const FetchPlan& plan, const Fetch::Batch& batch, std::size_t map_index) {
  const MapId map{plan.map_ids[map_index]};
  return Failure(
      Error{Code::kNotFound, Scope::kOutput,
            std::format("map {} of shuffle {}: it was published anew while it was being read",
                        map.value(), plan.shuffle.value()),
            *batch.source, map});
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

Status skip_pieces(const FetchPlan& plan, const Fetch::Batch& batch,
                   std::vector<std::uint32_t>& skipped, v1::Batch& message) {
  const int count = std::min(static_cast<int>(skipped.size()), message.checksums_size());
  std::size_t size = 0;
  for (int piece = 0; piece < count; ++piece) {
    if (message.checksums(piece) != skipped[piece]) {
      return published_anew(plan, batch, message.map_indexes(piece));
    }
    size += message.lengths(piece);
  }
  skipped.erase(skipped.begin(), skipped.begin() + count);
  const std::size_t next_map = batch.layout.next.map_index;
  if (!skipped.empty() && (plan.any_order ? batch.ends_source : next_map == plan.map_ids.size())) {
    return published_anew(plan, batch, next_map - 1);
  }
  for (auto* column : {message.mutable_map_indexes(), message.mutable_partitions(),
                       message.mutable_lengths(), message.mutable_checksums()}) {
    column->erase(column->begin(), column->begin() + count);
  }
  if (message.lengths().empty()) {
    message.clear_payload();
  } else if (message.has_region()) {
    // A region is released by its offset, so it is the bytes that move.
    std::byte* const bytes = batch.space->buffer().bytes.data();
    message.mutable_region()->set_length(batch.layout.data_size - size);
    std::memmove(bytes, bytes + size, message.region().length());
  } else {
    message.mutable_data()->erase(0, size);
  }
  return {};
}

}  // namespace shuffled
