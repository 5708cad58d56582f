// Turns a fetch's batches into checked chunks, and keeps the place to resume from.
#pragma once

#include <optional>
#include <vector>

#include "client/cpp/client.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled::client {

class BatchReader {
 public:
  // The request must outlive this.
  explicit BatchReader(const FetchRequest& request);

  // Both must stay valid until next() has returned null.
  Status load(const v1::Batch& batch, Bytes data);

  // Null when the batch is used up. The blocks that a batch passes over are empty, and yield empty
  // chunks.
  Result<const Chunk*> next();

  // Everything before this has been returned.
  const Cursor& position() const { return position_; }
  bool has_read_all() const { return position_.map_index == maps_.size(); }

 private:
  Result<const Chunk*> take_pieces();
  const Chunk* yield(Bytes data, bool ends_block);
  const Location& current_source() const;

  const FetchRequest& request_;
  std::vector<MapId> maps_;
  Cursor position_;
  Chunk chunk_;

  const v1::Batch* batch_ = nullptr;
  Cursor batch_end_;
  int piece_ = 0;
  Bytes unread_;
};

}  // namespace shuffled::client
