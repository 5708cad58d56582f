// Turns a fetch's batches into checked chunks.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/client.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled::client {

class BatchReader {
 public:
  // The request must outlive this.
  explicit BatchReader(const FetchRequest& request);

  // Both must stay valid until next() has returned null. Its maps are counted from `first_map`.
  Status load(const v1::Batch& batch, Bytes data, std::uint32_t first_map);
  // Gives up the rest of the batch. Returns the checksums of the pieces that were handed out.
  std::span<const std::uint32_t> drop_batch();

  // Null when the batch is used up. The blocks that a batch passes over are empty, and yield empty
  // chunks.
  Result<const Chunk*> next();

  bool has_read_all() const { return position_.map_index == maps_.size(); }

 private:
  std::pair<std::uint32_t, std::uint32_t> block_of(int piece) const;
  Result<const Chunk*> take_pieces();
  const Chunk* yield(Bytes data, bool ends_block);
  const Location& current_source() const;

  const FetchRequest& request_;
  std::vector<MapId> maps_;
  // Everything before this has been returned.
  Cursor position_;
  Chunk chunk_;

  const v1::Batch* batch_ = nullptr;
  std::uint32_t first_map_ = 0;
  Cursor batch_end_;
  int piece_ = 0;
  Bytes unread_;
};

}  // namespace shuffled::client
