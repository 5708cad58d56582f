
#include <filesystem>

#include "daemon/store/test_store.h"

namespace shuffled::testing {
namespace {

constexpr std::uint32_t kMergedPartitions = 5;
constexpr PartitionRange kAllMerged{0, kMergedPartitions};

struct Merging : TestStore {
  Merging() {
    options.merging = {.cache_room = [this](const DataDirectory&) { return room; },
                       .quiet = Clock::duration(0)};
    reopen();
  }

  // Empty blocks, small ones, and one of several pieces. Two writers take turns, on two segments.
  void fill(std::uint64_t count) {
    for (std::uint64_t n = 0; n < count; n += 2) {
      const std::array map_ids{maps.size() + 1, maps.size()};
      const std::array writers{begin(map_ids[0], kMergedPartitions),
                               begin(map_ids[1], kMergedPartitions)};
      for (std::size_t i = 0; i < 2; ++i) {
        const std::uint64_t map = map_ids[i];
        const std::array<std::size_t, kMergedPartitions> sizes{
            3000 + map, map % 3 == 0 ? 0U : 700U, 0, map % 7 == 1 ? 150 * kKiB : 1, 9000};
        // Backwards, as nothing says that partitions are sent in order.
        for (std::uint32_t p = kMergedPartitions; p-- > 0;) {
          must(append(*writers[i], p, block_for(map, p, sizes[p])));
        }
        must(writers[i]->commit({}, std::reduce(sizes.begin(), sizes.end())));
      }
      maps.insert(maps.end(), {map_ids[1], map_ids[0]});
    }
  }

  std::unique_ptr<Merge> plan() const { return store->plan_merge(store->directories().all()[0]); }

  Status merge() const {
    const auto merge = plan();
    expect(merge != nullptr, "a merge to be due");
    while (!merge->is_done()) SHUFFLED_TRY(merge->step());
    return {};
  }

  Blocks everything() const { return must(read(maps, kAllMerged)); }

  std::uint64_t room = 64 * kKiB;
  std::vector<std::uint64_t> maps;
};

}  // namespace

TEST_CASE_METHOD(Merging, "every selection reads the same once it is merged, and after a restart") {
  fill(80);
  const std::vector<std::vector<std::uint64_t>> orders{
      maps, {maps.rbegin(), maps.rend()}, {7, 7, 8, 70, 9, 0, 79}, {3}};
  const auto read_all = [&] {
    std::vector<Blocks> all;
    for (const auto& order : orders) {
      for (std::uint32_t begin = 0; begin < kMergedPartitions; ++begin) {
        for (std::uint32_t end = begin + 1; end <= kMergedPartitions; ++end) {
          all.push_back(must(read(order, {begin, end}, kMinBatchBytes)));
        }
      }
    }
    return all;
  };
  const std::vector<Blocks> before = read_all();
  REQUIRE(segments().size() == 2);
  must(merge());
  CHECK(segments().size() == 1);
  CHECK(plan() == nullptr);
  CHECK((read_all() == before));
  reopen();
  CHECK((read_all() == before));
  CHECK(plan() == nullptr);
  check_error(error_of(read({0}, {0, kMergedPartitions + 1})), Code::kOutOfRange, "5 partitions");
  must(store->remove(app, shuffle));
  CHECK(segments().empty());
  CHECK(budget.used() == 0);
}

TEST_CASE_METHOD(Merging, "a cursor, a commit id and a commit's retry outlast a merge") {
  fill(20);
  const std::uint64_t commit_id = must(begin(1, kMergedPartitions)->commit({}, 0)).commit_id;
  const Blocks whole = must(read({1}, kAllMerged));
  std::vector<std::byte> buffer(kMinBatchBytes);
  Selection selection{app, shuffle, kAllMerged, {1}};
  selection.commit_ids = {commit_id};
  Blocks got;
  for (bool is_first = true; selection.from.map_index == 0; is_first = false) {
    const BatchLayout layout = must(store->gather(selection, buffer));
    add_pieces(got, layout, buffer);
    selection.from = layout.next;
    if (is_first) REQUIRE(layout.next.map_index == 0);
    if (is_first) must(merge());
  }
  CHECK((got == whole));
  const Committed retried = must(begin(1, kMergedPartitions)->commit({}, 0));
  CHECK((retried.is_ours && retried.commit_id == commit_id));
  CHECK(!must(begin(1, kMergedPartitions)->commit({std::byte{1}}, 0)).is_ours);
}

TEST_CASE_METHOD(Merging, "outputs that were found at a start still count once they are merged") {
  fill(20);
  reopen();
  const auto charged = [&] { return store->accounts().largest_holdings().app_disk; };
  const std::size_t before = charged();
  must(merge());
  CHECK(charged() == before);
}

TEST_CASE_METHOD(Merging, "a shuffle whose merge has failed lets others go first") {
  options.quotas.app_memory = 200 * kKiB;
  reopen();
  fill(40);
  shuffle = ShuffleId{4};
  fill(20);
  check_error(error_of(merge()), Code::kResourceExhausted, "quotas.app_memory");
  CHECK(plan()->plan().label.shuffle == shuffle);
}

TEST_CASE_METHOD(Merging, "small blocks of a merged partition are spliced") {
  fill(80);
  must(merge());
  std::vector<std::byte> buffer(kMiB);
  Splices splices;
  const auto layout = must(store->gather({app, shuffle, {4, 5}, maps, {0, 4}}, buffer, &splices));
  CHECK(layout.data_size == 80 * 9000);
  CHECK(splices.size() == layout.data_size);
}

TEST_CASE_METHOD(Merging, "partitions that are evicted behind their readers can be read again") {
  constexpr std::uint32_t kCount = 100;
  for (std::uint64_t map = 0; map < 8; ++map) {
    publish(maps.emplace_back(map), std::vector<std::size_t>(kCount, 12'000));
  }
  const auto sweep = [&] {
    std::vector<Blocks> all(kCount);
    for (std::uint32_t p = 0; p < kCount; ++p) all[p] = must(read(maps, {p, p + 1}));
    return all;
  };
  const std::vector<Blocks> before = sweep();
  room = 8 * kMiB;
  must(merge());
  CHECK((sweep() == before));
  CHECK((sweep() == before));
}

TEST_CASE_METHOD(Merging, "nothing is merged that would not repay it") {
  SECTION("the page cache holds it all") {
    room = kGiB;
    fill(20);
  }
  SECTION("blocks are large") {
    for (std::uint64_t map = 0; map < 8; ++map) publish(map, {200 * kKiB, 200 * kKiB});
  }
  SECTION("outputs are few") { fill(2); }
  SECTION("more outputs may come, and nobody reads") {
    options.merging.quiet = std::chrono::hours(1);
    reopen();
    fill(8);
  }
  CHECK(plan() == nullptr);
}

TEST_CASE_METHOD(Merging, "the last outputs are merged once they are read") {
  options.merging.quiet = std::chrono::hours(1);
  reopen();
  fill(8);
  everything();
  CHECK(plan() != nullptr);
}

TEST_CASE_METHOD(Merging, "a crash after any step of a merge leaves every output, once") {
  fill(20);
  const Blocks before = everything();
  const std::filesystem::path data = options.directories[0];
  std::vector<std::filesystem::path> crashes;
  const auto keep = [&](const std::filesystem::path& as) {
    std::filesystem::copy(data, as, std::filesystem::copy_options::recursive);
  };
  for (const auto merge = plan(); !merge->is_done(); must(merge->step())) {
    keep(crashes.emplace_back(root / std::format("crash{}", crashes.size())));
  }
  // With the first one's sources, it is a crash between the switch and their unlinking.
  keep(crashes.emplace_back(root / "switched"));
  for (const auto& source : segments_in(crashes.front())) {
    std::filesystem::copy(source, crashes.back() / "segments");
  }
  for (const std::filesystem::path& crash : crashes) {
    options.directories = {crash};
    reopen();
    CHECK((everything() == before));
    CHECK(segments().size() == (crash == crashes.back() ? 1 : 2));
  }
}

TEST_CASE_METHOD(Merging, "a merge that is dropped, or whose shuffle is removed, leaves no file") {
  fill(20);
  auto merge = plan();
  while (segments().size() == 2) must(merge->step());
  SECTION("dropped") {
    merge.reset();
    CHECK(segments().size() == 2);
    must(this->merge());
  }
  SECTION("removed") {
    must(store->remove(app, shuffle));
    CHECK(segments().empty());
    CHECK(error_of(merge->step()).code == Code::kAborted);
    merge.reset();
    CHECK(budget.used() == 0);
  }
}

TEST_CASE_METHOD(Merging, "a damaged source is left as it is, and the others are merged") {
  fill(40);
  const std::vector<std::filesystem::path> sources = segments();
  flip_byte(sources[0], format::kDataStart);
  check_error(error_of(merge()), Code::kDataLoss, sources[0].string());
  must(merge());
  CHECK(std::filesystem::exists(sources[0]));
  CHECK(!std::filesystem::exists(sources[1]));
  CHECK(plan() == nullptr);
}

TEST_CASE_METHOD(Merging, "a damaged output in a merged segment gives way to a new one") {
  for (std::uint64_t map = 0; map < 8; ++map) publish(map, {5000});
  must(merge());
  flip_byte(segments().at(0), format::kDataStart + 3 * 5000);
  for (std::uint64_t map : {2, 3, 4}) {
    const auto writer = begin(map, 1);
    must(append(*writer, 0, block_for(map, 0, 5000)));
    CHECK(must(writer->commit({std::byte{1}}, 5000)).is_ours == (map == 3));
  }
  reopen();
  for (std::uint64_t map = 0; map < 8; ++map) CHECK(serves(map, 5000));
}

TEST_CASE_METHOD(Merging, "readers and writers go on through many merges") {
  std::atomic<std::uint64_t> published = 0;
  constexpr std::uint64_t kOutputs = 200;
  std::atomic<std::uint64_t> merges = 0;
  in_parallel(4, [&](std::size_t role) {
    for (std::uint64_t turn = role; published < kOutputs; ++turn) {
      const std::uint64_t known = published;
      if (role == 0) {
        publish(known, {5000});
        ++published;
        // So that there are many merges, however quick this is.
        if (published % 20 == 0 && published < kOutputs) {
          eventually([&] { return merges >= published / 20; });
        }
      } else if (role == 1) {
        const auto merge = plan();
        while (merge && !merge->is_done()) must(merge->step());
        merges += merge ? 1 : 0;
      } else if (known > 0) {
        expect(serves(known - 1 - turn % std::min<std::uint64_t>(known, 20), 5000), "its bytes");
      }
    }
  });
  CHECK(merges >= 9);
}

}  // namespace shuffled::testing
