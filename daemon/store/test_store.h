// A store on temporary directories, for tests.
#pragma once

#include <cstring>
#include <map>
#include <numeric>

#include "daemon/store/store.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

// The non-empty blocks of a fetch, by map index and partition.
using Blocks = std::map<std::pair<std::uint32_t, std::uint32_t>, std::string>;

inline void add_pieces(Blocks& blocks, const BatchLayout& layout, Bytes batch) {
  Bytes data = batch.first(layout.data_size);
  for (std::size_t i = 0; i < layout.piece_count; ++i) {
    PieceRow row{};
    std::memcpy(&row, &batch[layout.data_size + i * sizeof row], sizeof row);
    expect(checksum_of(data.first(row.length)) == row.checksum,
           "a piece that matches its checksum");
    blocks[{row.map_index, row.partition}] += text_of(data.first(row.length));
    data = data.subspan(row.length);
  }
}

inline Status append(OutputWriter& writer, std::uint32_t partition, std::string_view bytes) {
  const auto length = static_cast<std::uint32_t>(bytes.size());
  return writer.append({{&partition, 1}, {&length, 1}, {}, bytes_of(bytes)});
}

struct TestStore {
  explicit TestStore(std::size_t directories = 1) {
    for (std::size_t i = 0; i < directories; ++i) {
      options.directories.push_back(root / std::format("disk{}", i));
    }
    options.removals_file = root / "removed";
    reopen();
  }

  // Nothing is marked as stopped, so this is what follows kill -9.
  void reopen() {
    store.reset();
    store = must(Store::open(options, budget));
  }

  std::unique_ptr<OutputWriter> begin(std::uint64_t map, std::uint32_t partitions) const {
    return must(store->begin_output(app, Uid{1000}, {shuffle, MapId{map}, partitions}));
  }

  // Every block is block_for(map, partition, size).
  void publish(std::uint64_t map, const std::vector<std::size_t>& sizes) const {
    const auto writer = begin(map, sizes.size());
    for (std::uint32_t p = 0; p < sizes.size(); ++p) {
      must(append(*writer, p, block_for(map, p, sizes[p])));
    }
    expect(must(writer->commit({}, std::reduce(sizes.begin(), sizes.end()))).is_ours,
           "to win the commit");
  }

  Result<Blocks> read(const std::vector<std::uint64_t>& maps, PartitionRange range,
                      std::size_t capacity = kMiB, std::uint64_t generation = 0) const {
    Blocks blocks;
    std::vector<std::byte> buffer(capacity);
    for (Cursor at{0, range.begin, 0}; at.map_index < maps.size();) {
      const auto layout = store->gather(
          {app, shuffle, range, {maps.begin() + at.map_index, maps.end()}, at, generation}, buffer);
      SHUFFLED_TRY(layout);
      add_pieces(blocks, *layout, buffer);
      at = layout->next;
    }
    return blocks;
  }

  bool serves(std::uint64_t map, std::size_t size) const {
    return must(read({map}, {0, 1})) == Blocks{{{0, 0}, block_for(map, 0, size)}};
  }
  std::vector<std::filesystem::path> segments() const {
    return segments_in(options.directories.front());
  }

  TempDirectory root;
  Budget budget{256 * kMiB};
  StoreOptions options;
  AppKey app{"etl", Uid{1000}};
  ShuffleId shuffle{3};
  std::unique_ptr<Store> store;
};

}  // namespace shuffled::testing
