#include "client/cpp/batch_reader.h"

#include <algorithm>

#include "common/checksum.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

Failure out_of_order() {
  return fail(Code::kInternal, "the daemon sent a batch that does not fit the request");
}

std::pair<std::uint32_t, std::uint32_t> block_at(const Cursor& cursor) {
  return {cursor.map_index, cursor.partition};
}

}  // namespace

BatchReader::BatchReader(const v1::FetchRequest::Start& start) : start_(start) {
  std::uint32_t first_map = 0;
  for (const v1::FetchRequest::Source& source : start.sources()) {
    sources_.emplace_back(first_map, first_map + source.map_ids_size(),
                          Cursor{first_map, start.partition_begin(), 0});
    first_map = sources_.back().end_map;
  }
}

bool BatchReader::has_read_all() const {
  return std::ranges::all_of(
      sources_, [](const Progress& one) { return one.position.map_index == one.end_map; });
}

Status BatchReader::load(const v1::Batch& batch, Bytes data) {
  const int count = batch.lengths_size();
  if (batch.map_indexes_size() != count || batch.partitions_size() != count ||
      batch.checksums_size() != count) {
    return out_of_order();
  }
  batch_end_ = from_proto(batch.next());
  const auto found = std::ranges::partition_point(sources_, [this](const Progress& one) {
    return Cursor{one.end_map, start_.partition_begin(), 0} < batch_end_;
  });
  if (found == sources_.end()) return out_of_order();
  const auto source = static_cast<int>(found - sources_.begin());
  const Progress& last = sources_[source_];
  const bool may_change = start_.any_order()
                              ? last.position.offset == 0
                              : source == source_ + 1 && last.position.map_index == last.end_map;
  if (source != source_ && !may_change) return out_of_order();
  source_ = source;
  batch_ = &batch;
  piece_ = 0;
  unread_ = data;
  return {};
}

std::span<const std::uint32_t> BatchReader::drop_batch() {
  return std::span(std::exchange(batch_, nullptr)->checksums()).first(piece_);
}

Result<const Chunk*> BatchReader::next() {
  if (batch_ == nullptr) return nullptr;
  const Cursor& position = sources_[source_].position;
  const bool has_piece = piece_ < batch_->lengths_size();
  if (!has_piece && position >= batch_end_) {
    batch_ = nullptr;
    return nullptr;
  }
  if (position.map_index == sources_[source_].end_map) return out_of_order();
  const auto upcoming = has_piece ? block_of(piece_) : block_at(batch_end_);
  if (has_piece && upcoming == block_at(position)) return take_pieces();
  if (upcoming <= block_at(position) || position.offset > 0) return out_of_order();
  return yield({}, true);
}

std::pair<std::uint32_t, std::uint32_t> BatchReader::block_of(int piece) const {
  return {batch_->map_indexes(piece), batch_->partitions(piece)};
}

// A block's pieces lie back to back, so those in one batch make one chunk.
Result<const Chunk*> BatchReader::take_pieces() {
  const v1::Batch& batch = *batch_;
  const Cursor& position = sources_[source_].position;
  const int first = piece_;
  std::size_t size = 0;
  do {
    const std::size_t length = batch.lengths(piece_);
    if (length > unread_.size() - size) return out_of_order();
    if (checksum_of(unread_.subspan(size, length)) != batch.checksums(piece_)) {
      piece_ = first;
      return checksum_mismatch(from_proto(start_.sources(source_).location()),
                               ShuffleId{start_.shuffle_id()}, current_map(), position.partition);
    }
    size += length;
    ++piece_;
  } while (piece_ < batch.lengths_size() && block_of(piece_) == block_at(position));
  const Bytes data = unread_.first(size);
  unread_ = unread_.subspan(size);
  return yield(data, piece_ < batch.lengths_size() || batch_end_.offset == 0);
}

const Chunk* BatchReader::yield(Bytes data, bool ends_block) {
  Cursor& position = sources_[source_].position;
  chunk_ = {current_map(), position.partition, position.offset, data, ends_block};
  if (!ends_block) {
    position.offset += data.size();
  } else if (position.partition + 1 < start_.partition_end()) {
    position = {position.map_index, position.partition + 1, 0};
  } else {
    position = {position.map_index + 1, start_.partition_begin(), 0};
  }
  return &chunk_;
}

MapId BatchReader::current_map() const {
  const Progress& progress = sources_[source_];
  const auto index = static_cast<int>(progress.position.map_index - progress.first_map);
  return MapId{start_.sources(source_).map_ids(index)};
}

}  // namespace shuffled::client
