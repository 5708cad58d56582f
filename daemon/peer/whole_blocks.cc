#include "daemon/peer/whole_blocks.h"

#include <cstring>
#include <vector>

#include "common/checksum.h"

namespace shuffled {

BatchLayout keep_whole_blocks(const BatchLayout& layout, PartitionRange partitions,
                              MutableBytes batch, Splices* splices) {
  Cursor next = layout.next;
  if (next.offset == 0 || next.offset >= layout.data_size) return layout;
  // In a window the client can change the table, which must not get a new checksum then.
  std::vector<PieceRow> rows(layout.piece_count);
  std::memcpy(rows.data(), &batch[layout.data_size], rows.size() * sizeof(PieceRow));
  if (checksum_of(std::as_bytes(std::span(rows))) != layout.table_checksum) return layout;

  std::erase_if(rows, [&](const PieceRow& row) {
    return row.map_index == next.map_index && row.partition == next.partition;
  });
  const auto data_size = static_cast<std::uint32_t>(layout.data_size - next.offset);
  if (splices != nullptr) splices->cut_at(data_size);
  const Bytes table = std::as_bytes(std::span(rows));
  std::memcpy(&batch[data_size], table.data(), table.size());
  next.offset = 0;
  if (next.partition == partitions.begin) next.output_tag = 0;
  return {data_size, static_cast<std::uint32_t>(rows.size()), next, checksum_of(table)};
}

}  // namespace shuffled
