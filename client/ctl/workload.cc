#include "client/ctl/workload.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <numeric>
#include <random>

#include "client/ctl/progress.h"
#include "common/posix.h"
#include "common/random.h"

namespace shuffled::ctl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr ShuffleId kShuffle{0};
constexpr std::uint64_t kDefaultTotal = 512 * kMiB;
constexpr std::uint64_t kDefaultRequest = 32 * kMiB;
constexpr std::uint64_t kMostDefaultMaps = 2048;
constexpr std::uint64_t kMostDefaultBlocks = std::uint64_t{1} << 20;

// The first bytes of a block.
std::uint64_t stamp_of(std::uint64_t map, std::uint32_t partition) { return map << 32 | partition; }

Result<Measurement> measure(std::uint32_t threads, const Progress& progress,
                            const std::function<Status()>& work) {
  const Clock::time_point started = Clock::now();
  std::vector<std::future<Status>> workers(threads);
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) SHUFFLED_TRY(worker.get());
  return Measurement{progress.done(), Clock::now() - started};
}

}  // namespace

Workload::Workload(const Bench& bench, client::App app) : bench_(bench), app_(std::move(app)) {
  const std::uint64_t blocks =
      bench.blocks != 0
          ? bench.blocks
          : std::clamp<std::uint64_t>(kDefaultTotal / bench.block_size, 1, kMostDefaultBlocks);
  const std::uint64_t maps =
      bench.maps != 0
          ? bench.maps
          : std::clamp<std::uint64_t>(kDefaultRequest / bench.block_size, 1, kMostDefaultMaps);
  // As many partitions as it takes, and then no more maps than it takes.
  partitions_ = (blocks + maps - 1) / maps;
  maps_ = (blocks + partitions_ - 1) / partitions_;
}

Result<Measurement> Workload::publish(const client::Client& client) const {
  Progress progress("publishing", size());
  std::vector<std::byte> filler(std::min<std::uint64_t>(bench_.block_size, kMiB));
  fill_random(filler);
  std::atomic<std::uint64_t> next_map = 0;
  return measure(bench_.threads, progress, [&]() -> Status {
    std::vector<std::byte> block = filler;
    for (std::uint64_t map = next_map++; map < maps_; map = next_map++) {
      const auto publisher = client.publish(app_, kShuffle, MapId{map}, partitions_);
      SHUFFLED_TRY(publisher);
      for (std::uint32_t partition = 0; partition < partitions_; ++partition) {
        const std::uint64_t stamp = stamp_of(map, partition);
        std::memcpy(block.data(), &stamp, std::min(sizeof stamp, block.size()));
        for (std::uint64_t done = 0; done < bench_.block_size; done += block.size()) {
          SHUFFLED_TRY((*publisher)
                           ->write(partition, std::span(block).first(std::min(
                                                  block.size(), bench_.block_size - done))));
        }
        progress.add(bench_.block_size);
      }
      SHUFFLED_TRY((*publisher)->commit());
    }
    return {};
  });
}

Result<Measurement> Workload::fetch(const client::Client& client, const Location& source,
                                    std::chrono::milliseconds at_least,
                                    const std::string& label) const {
  std::vector<std::uint32_t> partitions(partitions_);
  std::iota(partitions.begin(), partitions.end(), 0);
  std::vector<MapId> maps(maps_);
  for (std::uint64_t map = 0; map < maps_; ++map) maps[map] = MapId{map};
  if (bench_.random) {
    std::mt19937_64 random(random_value<std::uint64_t>());
    std::ranges::shuffle(partitions, random);
    std::ranges::shuffle(maps, random);
  }

  Progress progress(label, at_least.count() == 0 ? size() : 0);
  const Clock::time_point until = Clock::now() + at_least;
  const Clock::time_point stop =
      bench_.stop_after.count() == 0 ? Clock::time_point::max() : Clock::now() + bench_.stop_after;
  std::atomic<std::uint64_t> next_request = 0;
  return measure(bench_.threads, progress, [&]() -> Status {
    std::deque<std::pair<std::uint32_t, std::unique_ptr<client::Fetcher>>> in_flight;
    for (;;) {
      while (in_flight.size() < bench_.in_flight) {
        const std::uint64_t request = next_request++;
        if (request >= partitions_ && Clock::now() >= until) break;
        if (request > 0 && Clock::now() >= stop) break;
        const std::uint32_t partition = partitions[request % partitions_];
        auto fetcher =
            client.fetch({app_, kShuffle, PartitionRange::only(partition), {{source, maps}}});
        SHUFFLED_TRY(fetcher);
        in_flight.emplace_back(partition, std::move(*fetcher));
      }
      if (in_flight.empty()) return {};
      SHUFFLED_TRY(read_request(*in_flight.front().second, maps, in_flight.front().first));
      in_flight.pop_front();
      progress.add(maps_ * bench_.block_size);
    }
  });
}

Status Workload::read_request(client::Fetcher& fetcher, std::span<const MapId> maps,
                              std::uint32_t partition) const {
  std::uint64_t blocks = 0;
  for (;;) {
    const auto next = fetcher.next();
    SHUFFLED_TRY(next);
    if (*next == nullptr) break;
    const client::Chunk& chunk = **next;
    if (blocks == maps.size() || chunk.map != maps[blocks] || chunk.partition != partition) {
      return fail(Code::kDataLoss, "partition {} of map {} came out of turn", chunk.partition,
                  chunk.map.value());
    }
    const std::uint64_t stamp = stamp_of(chunk.map.value(), chunk.partition);
    const bool has_right_size =
        !chunk.ends_block || chunk.offset + chunk.data.size() == bench_.block_size;
    if (!has_right_size ||
        (chunk.offset == 0 &&
         std::memcmp(chunk.data.data(), &stamp, std::min(sizeof stamp, chunk.data.size())) != 0)) {
      return fail(Code::kDataLoss,
                  "partition {} of map {} is not the block that this benchmark publishes; use the "
                  "same options on both nodes",
                  chunk.partition, chunk.map.value());
    }
    if (chunk.ends_block) ++blocks;
  }
  if (blocks != maps_) {
    return fail(Code::kDataLoss, "a request for {} blocks returned {}", maps_, blocks);
  }
  return {};
}

}  // namespace shuffled::ctl
