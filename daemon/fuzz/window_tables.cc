// An input is a Shape, rows of a piece table, and bytes. They are tried as a batch that lies in a
// window, first by the daemon and then by the client, and as an append from a window.
#include <ranges>

#include "client/cpp/batch_reader.h"
#include "daemon/api/batch_message.h"
#include "daemon/fuzz/target.h"
#include "daemon/store/test_store.h"

namespace shuffled::fuzz {
namespace {

using testing::must;

constexpr std::uint32_t kPartitions = 3;

struct Shape {
  std::uint8_t rows;
  // Odd to mend the table's checksum, or the pieces'.
  std::uint8_t mends_table;
  std::uint8_t mends_pieces;
  std::uint8_t next_map;
  std::uint8_t next_partition;
  std::uint8_t next_offset;
};

void read_as_client(const v1::Batch& batch, bool any_order) {
  v1::FetchRequest::Start start;
  start.set_partition_end(kPartitions);
  start.set_any_order(any_order);
  start.add_sources()->add_map_ids(4);
  (any_order ? start.add_sources() : start.mutable_sources(0))->add_map_ids(5);
  client::BatchReader reader(start);
  if (!reader.load(batch, bytes_of(batch.data()))) return;
  std::size_t delivered = 0;
  for (auto chunk = reader.next(); chunk && *chunk != nullptr; chunk = reader.next()) {
    delivered += (*chunk)->data.size();
    SHUFFLED_CHECK((*chunk)->partition < kPartitions && delivered <= batch.data().size());
  }
}

void try_as_batch(const Shape& shape, const std::vector<PieceRow>& rows, std::string_view data) {
  const Bytes table = std::as_bytes(std::span(rows));
  const BatchLayout layout{static_cast<std::uint32_t>(data.size()),
                           static_cast<std::uint32_t>(rows.size()),
                           {shape.next_map, shape.next_partition, shape.next_offset},
                           shape.mends_table % 2 == 1 ? checksum_of(table) : 0};
  const FetchPlan plan{.partitions = {0, kPartitions}, .map_ids = {4, 5}};
  const Location source;
  for (const bool verify : {true, false}) {
    Space space(layout.total_size(), Reservation());
    std::ranges::copy(table, std::ranges::copy(bytes_of(data), space.buffer().bytes.begin()).out);
    v1::Batch batch;
    if (!describe_batch(plan, {&space, layout, &source}, verify, batch)) continue;
    for (const bool any_order : {true, false}) read_as_client(batch, any_order);
  }
}

// What is accepted must come back as it was sent.
void try_as_append(const std::vector<PieceRow>& rows, std::string_view data) {
  static const testing::TestStore test;
  const auto column = [&](std::uint32_t PieceRow::* field) {
    return std::ranges::to<std::vector>(std::views::transform(rows, field));
  };
  auto writer = test.begin(0, kPartitions);
  if (!writer->append({column(&PieceRow::partition), column(&PieceRow::length),
                       column(&PieceRow::checksum), bytes_of(data)})) {
    return;
  }
  must(writer->commit({}, data.size()));
  writer.reset();
  testing::Blocks sent;
  for (const PieceRow& row : rows) {
    if (row.length > 0) sent[{0, row.partition}] += data.substr(0, row.length);
    data.remove_prefix(row.length);
  }
  SHUFFLED_CHECK(must(test.read({0}, {0, kPartitions}, kMinBatchBytes)) == sent);
  must(test.store->remove(test.app, std::nullopt));
}

}  // namespace

std::vector<std::string> seeds() {
  const std::array<PieceRow, 3> rows{{{0, 0, 2, 0}, {0, 2, 1, 0}, {1, 2, 3, 0}}};
  return {raw(Shape{3, 1, 1, 2, 0, 0}) + raw(rows) + "abcdef",
          raw(Shape{3, 1, 1, 1, 2, 3}) + raw(rows) + "abcdef"};
}

void try_input(std::string_view input) {
  const auto shape = take<Shape>(input);
  std::vector<PieceRow> rows(shape.rows % 16);
  for (PieceRow& row : rows) row = take<PieceRow>(input);
  std::string_view rest = input;
  for (PieceRow& row : rows) {
    const std::string_view piece = rest.substr(0, row.length);
    if (shape.mends_pieces % 2 == 1) row.checksum = checksum_of(bytes_of(piece));
    rest.remove_prefix(piece.size());
  }
  try_as_batch(shape, rows, input);
  try_as_append(rows, input);
}

}  // namespace shuffled::fuzz
