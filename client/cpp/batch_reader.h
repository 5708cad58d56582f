// Turns a fetch's batches into checked chunks.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/client.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled::client {

class BatchReader {
 public:
  // Reads the answer to `start`, which must outlive this.
  explicit BatchReader(const v1::FetchRequest::Start& start);

  // Both must stay valid until next() has returned null.
  Status load(const v1::Batch& batch, Bytes data);
  // Gives up the rest of the batch. Returns the checksums of the pieces that were handed out.
  std::span<const std::uint32_t> drop_batch();

  // Null when the batch is used up. The blocks that a batch passes over are empty, and yield empty
  // chunks.
  Result<const Chunk*> next();

  // The position of the last batch's source in the request.
  int source() const { return source_; }
  std::uint32_t first_map_of_source() const { return sources_[source_].first_map; }
  bool has_read_all() const;

 private:
  struct Progress {
    std::uint32_t first_map;
    std::uint32_t end_map;
    // Everything before this has been returned.
    Cursor position;
  };

  std::pair<std::uint32_t, std::uint32_t> block_of(int piece) const;
  MapId current_map() const;
  Result<const Chunk*> take_pieces();
  const Chunk* yield(Bytes data, bool ends_block);

  const v1::FetchRequest::Start& start_;
  std::vector<Progress> sources_;
  int source_ = 0;
  Chunk chunk_;

  const v1::Batch* batch_ = nullptr;
  Cursor batch_end_;
  int piece_ = 0;
  Bytes unread_;
};

}  // namespace shuffled::client
