// An input is a segment with most of its first 64 KiB left out, after one byte that says whether to
// mend its checksums. Without that, few inputs would get past them.
#include "daemon/fuzz/target.h"
#include "daemon/store/test_store.h"

namespace shuffled::fuzz {
namespace {

using testing::must;

constexpr std::size_t kPrefix = kKiB;
constexpr std::size_t kSlots = 3;
constexpr std::uint32_t kMostMended = 8;

template <typename Record>
Record mended(std::string& file, std::uint64_t offset, std::uint32_t seed) {
  if (offset > file.size() - sizeof(Record)) return {};
  std::string_view bytes = std::string_view(file).substr(offset);
  auto record = take<Record>(bytes);
  record.own_checksum = format::record_checksum(record, seed);
  file.replace(offset, sizeof record, raw(record));
  return record;
}

void mend_index(std::string& file, const auto& record, std::uint32_t seed) {
  std::uint64_t offset = record.index_offset;
  for (std::uint64_t left = record.piece_count;
       left > 0 && offset >= format::kDataStart && offset < file.size();
       --left, offset += sizeof(format::IndexEntry)) {
    mended<format::IndexEntry>(file, offset, seed++);
  }
}

void mend(std::string& file) {
  using format::CommitRecord;
  const auto header = mended<format::SegmentHeader>(file, 0, format::kHeaderSeed);
  const auto seed_of = std::bind_front(format::seed_of, header.segment_id);
  const bool is_merged = header.version == format::kMergedVersion;
  const std::size_t commits = is_merged ? format::MergeRecord::kCommitsOffset : sizeof header;
  for (std::size_t slot = 0; slot + 1 < kSlots; ++slot) {
    const auto record =
        mended<CommitRecord>(file, commits + slot * sizeof(CommitRecord), seed_of(slot));
    if (!is_merged) mend_index(file, record, seed_of(record.map_id));
  }
  if (!is_merged) return;
  const std::uint32_t seed = format::merge_seed_of(header.segment_id);
  const auto merge = mended<format::MergeRecord>(file, sizeof header, seed);
  for (std::uint32_t at = 0; at < std::min(merge.partition_count, kMostMended); ++at) {
    const std::uint64_t offset = merge.partitions_offset() + at * sizeof(format::PartitionRecord);
    mend_index(file, mended<format::PartitionRecord>(file, offset, seed + 1 + at), seed_of(at));
  }
}

MergeRules merging_everything() {
  return {[](const DataDirectory&) { return 0; }, 32, 0, {}};
}

void merge_once(Store& store) {
  const auto merge = store.plan_merge(store.directories().all()[0]);
  while (merge && !merge->is_done() && merge->step()) {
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
  testing::TestStore test;
  test.options.merging = merging_everything();
  test.reopen();
  test.publish(0, {5, 0, 9, 1});
  test.publish(7, {0, 30});
  std::vector<std::string> inputs;
  for (int merges = 0; merges < 2; ++merges, merge_once(*test.store)) {
    const std::string file = must(read_file(test.segments().at(0)));
    const std::string compact = file.substr(0, kPrefix) + file.substr(format::kDataStart);
    inputs.insert(inputs.end(), {raw(true) + compact, raw(false) + compact});
  }
  SHUFFLED_CHECK(inputs.front() != inputs[2]);
  return inputs;
}

void try_input(std::string_view input) {
  const bool mends = (take<std::uint8_t>(input) & 1) != 0;
  std::string file = raw(take<std::array<char, kPrefix>>(input));
  file.resize(format::kDataStart);
  file.append(input);
  if (mends) mend(file);
  std::string_view start = file;
  const auto header = take<format::SegmentHeader>(start);
  const auto records = take<std::array<format::CommitRecord, kSlots>>(start);

  // In memory, since opening a store syncs a file.
  static const testing::TempDirectory root("/dev/shm");
  std::filesystem::remove_all(root / "data/segments");
  testing::write_file(root / "data/segments/fuzz.seg", file);
  Budget budget(64 * kMiB);
  StoreOptions options{{{root / "data"}}};
  options.merging = merging_everything();
  if (const auto store = Store::open(options, budget)) {
    if (header.idle_timeout_seconds % 2 == 1) merge_once(**store);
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
