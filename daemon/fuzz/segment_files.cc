// An input is a segment with the unused slots left out, after one byte that says whether to mend
// its checksums. Without that, few inputs would get past them.
#include "daemon/fuzz/target.h"
#include "daemon/store/test_store.h"

namespace shuffled::fuzz {
namespace {

using testing::must;

constexpr std::size_t kSlots = 2;
constexpr std::size_t kPrefix =
    sizeof(format::SegmentHeader) + kSlots * sizeof(format::CommitRecord);

void mend_index(const format::CommitRecord& record, std::uint64_t segment_id, std::string& file) {
  std::uint32_t seed = format::seed_of(segment_id, record.map_id);
  std::uint64_t offset = record.index_offset;
  for (std::uint64_t left = record.piece_count; left > 0 && offset >= format::kDataStart &&
                                                offset <= file.size() - sizeof(format::IndexEntry);
       --left, offset += sizeof(format::IndexEntry)) {
    std::string_view bytes = std::string_view(file).substr(offset);
    auto entry = take<format::IndexEntry>(bytes);
    entry.own_checksum = format::record_checksum(entry, seed++);
    file.replace(offset, sizeof entry, raw(entry));
  }
}

void read_output(Store& store, const AppKey& app, ShuffleId shuffle,
                 const format::CommitRecord& record) {
  static std::vector<std::byte> buffer(kMinBatchBytes);
  for (const std::uint32_t begin : {0U, record.partition_count / 2}) {
    Selection selection{app, shuffle, {begin, record.partition_count}, {record.map_id}, {0, begin}};
    for (int pull = 0; pull < 4 && selection.from.map_index == 0; ++pull) {
      const auto layout = store.gather(selection, buffer);
      if (!layout) break;
      SHUFFLED_CHECK(layout->total_size() <= buffer.size());
      selection.from = layout->next;
    }
  }
  // A second attempt makes the store judge whether the first is damaged.
  if (auto writer = store.begin_output(app, 0, {shuffle, MapId{record.map_id}, 1})) {
    std::ignore = (*writer)->commit({std::byte{1}}, 0);
  }
}

}  // namespace

std::vector<std::string> seeds() {
  const testing::TestStore test;
  test.publish(0, {5, 0, 9, 1});
  test.publish(7, {0, 30});
  const std::string file = must(read_file(test.segments().at(0)));
  const std::string compact = file.substr(0, kPrefix) + file.substr(format::kDataStart);
  return {raw(true) + compact, raw(false) + compact};
}

void try_input(std::string_view input) {
  const bool mends = (take<std::uint8_t>(input) & 1) != 0;
  auto header = take<format::SegmentHeader>(input);
  auto records = take<std::array<format::CommitRecord, kSlots>>(input);
  std::string file = std::string(format::kDataStart, '\0').append(input);
  for (std::size_t slot = 0; mends && slot < kSlots; ++slot) {
    header.own_checksum = format::record_checksum(header, format::kHeaderSeed);
    format::CommitRecord& record = records[slot];
    record.own_checksum = format::record_checksum(record, format::seed_of(header.segment_id, slot));
    mend_index(record, header.segment_id, file);
  }
  file.replace(0, kPrefix, raw(header) + raw(records));

  // In memory, since opening a store syncs a file.
  static const testing::TempDirectory root("/dev/shm");
  std::filesystem::remove_all(root / "data/segments");
  testing::write_file(root / "data/segments/fuzz.seg", file);
  Budget budget(64 * kMiB);
  if (const auto store = Store::open({{{root / "data"}}}, budget)) {
    for (const AppSnapshot& app : (*store)->registry().snapshot()) {
      for (const format::CommitRecord& record : records) {
        if (record.partition_count == 0) continue;
        read_output(**store, app.key, ShuffleId{header.shuffle_id}, record);
      }
      must((*store)->remove(app.key, std::nullopt));
    }
  }
  SHUFFLED_CHECK(budget.used() == 0);
}

}  // namespace shuffled::fuzz
