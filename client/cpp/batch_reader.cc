#include "client/cpp/batch_reader.h"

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

BatchReader::BatchReader(const FetchRequest& request)
    : request_(request), position_{0, request.partitions.begin, 0} {
  for (const Source& source : request.sources) {
    maps_.insert(maps_.end(), source.maps.begin(), source.maps.end());
  }
}

Status BatchReader::load(const v1::Batch& batch, Bytes data, std::uint32_t first_map) {
  const int count = batch.lengths_size();
  if (batch.map_indexes_size() != count || batch.partitions_size() != count ||
      batch.checksums_size() != count) {
    return out_of_order();
  }
  batch_ = &batch;
  batch_end_ = from_proto(batch.next());
  batch_end_.map_index += first_map;
  first_map_ = first_map;
  piece_ = 0;
  unread_ = data;
  return {};
}

std::span<const std::uint32_t> BatchReader::drop_batch() {
  return std::span(std::exchange(batch_, nullptr)->checksums()).first(piece_);
}

Result<const Chunk*> BatchReader::next() {
  if (batch_ == nullptr) return nullptr;
  const bool has_piece = piece_ < batch_->lengths_size();
  if (!has_piece && position_ >= batch_end_) {
    batch_ = nullptr;
    return nullptr;
  }
  if (has_read_all()) return out_of_order();
  const auto upcoming = has_piece ? block_of(piece_) : block_at(batch_end_);
  if (has_piece && upcoming == block_at(position_)) return take_pieces();
  if (upcoming <= block_at(position_) || position_.offset > 0) return out_of_order();
  return yield({}, true);
}

std::pair<std::uint32_t, std::uint32_t> BatchReader::block_of(int piece) const {
  return {first_map_ + batch_->map_indexes(piece), batch_->partitions(piece)};
}

// A block's pieces lie back to back, so those in one batch make one chunk.
Result<const Chunk*> BatchReader::take_pieces() {
  const v1::Batch& batch = *batch_;
  const int first = piece_;
  std::size_t size = 0;
  do {
    const std::size_t length = batch.lengths(piece_);
    if (length > unread_.size() - size) return out_of_order();
    if (checksum_of(unread_.subspan(size, length)) != batch.checksums(piece_)) {
      piece_ = first;
      return checksum_mismatch(current_source(), request_.shuffle, maps_[position_.map_index],
                               position_.partition);
    }
    size += length;
    ++piece_;
  } while (piece_ < batch.lengths_size() && block_of(piece_) == block_at(position_));
  const Bytes data = unread_.first(size);
  unread_ = unread_.subspan(size);
  return yield(data, piece_ < batch.lengths_size() || batch_end_.offset == 0);
}

const Chunk* BatchReader::yield(Bytes data, bool ends_block) {
  chunk_ = {maps_[position_.map_index], position_.partition, position_.offset, data, ends_block};
  if (!ends_block) {
    position_.offset += data.size();
  } else if (position_.partition + 1 < request_.partitions.end) {
    position_ = {position_.map_index, position_.partition + 1, 0};
  } else {
    position_ = {position_.map_index + 1, request_.partitions.begin, 0};
  }
  return &chunk_;
}

const Location& BatchReader::current_source() const {
  std::size_t index = position_.map_index;
  auto source = request_.sources.begin();
  for (; index >= source->maps.size(); ++source) index -= source->maps.size();
  return source->location;
}

}  // namespace shuffled::client
