// Runs reducers on one connection, and compares every byte. network.py writes the files.
//   reducers SOCKET NOISE REDUCERS request|any JOB...
// For each job it prints its seconds, and those until all sources but the first had been read.
#include <atomic>
#include <cstring>
#include <fstream>
#include <iostream>
#include <thread>

#include "client/cpp/client.h"
#include "common/posix.h"

namespace shuffled {
namespace {

using Stopwatch = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Job {
  client::FetchRequest request;
  std::uint32_t partitions = 0;
  std::size_t block_size = 0;
  std::uint32_t passes = 0;
  std::size_t maps = 0;
};

Job job_in(const std::string& path, bool any_order) {
  std::ifstream file(path);
  Job job;
  std::uint32_t shuffle = 0;
  file >> shuffle >> job.partitions >> job.block_size >> job.passes;
  std::vector<Output> outputs;
  Output output;
  Location& at = output.location;
  for (std::uint64_t map = 0;
       file >> at.address >> at.node_id >> at.generation >> map >> output.commit_id;) {
    output.map_id = MapId{map};
    outputs.push_back(output);
  }
  job.request = {{"network"}, ShuffleId{shuffle}, {}, client::sources_of(outputs), {}, any_order};
  job.maps = outputs.size();
  return job;
}

// Returns when the last byte came that is not of the first source.
Result<Stopwatch::time_point> reduce(const client::Client& client, const Job& job, Bytes noise,
                                     std::uint32_t partition) {
  client::FetchRequest request = job.request;
  request.partitions = PartitionRange::only(partition);
  const MapId last_of_first = request.sources.front().maps.back();
  const auto fetcher = client.fetch(std::move(request));
  SHUFFLED_TRY(fetcher);
  std::vector<std::size_t> bytes_by_map(job.maps);
  for (Stopwatch::time_point others_read;;) {
    const auto next = (*fetcher)->next();
    SHUFFLED_TRY(next);
    if (*next == nullptr) {
      const auto whole = std::ranges::count(bytes_by_map, job.block_size);
      if (std::cmp_equal(whole, job.maps)) return others_read;
      return fail(Code::kDataLoss, "partition {} lacks bytes", partition);
    }
    const client::Chunk& chunk = **next;
    std::size_t& offset = bytes_by_map.at(chunk.map.value());
    const Bytes expected = noise.subspan(chunk.map.value() * job.partitions + partition + offset);
    if (chunk.partition != partition || offset + chunk.data.size() > job.block_size ||
        std::memcmp(chunk.data.data(), expected.data(), chunk.data.size()) != 0) {
      return fail(Code::kDataLoss, "partition {} of map {} is wrong", partition, chunk.map.value());
    }
    offset += chunk.data.size();
    if (chunk.ends_block && chunk.map > last_of_first) others_read = Stopwatch::now();
  }
}

Status run_job(const client::Client& client, const Job& job, Bytes noise, int reducers) {
  const Stopwatch::time_point began = Stopwatch::now();
  std::atomic<std::uint32_t> tasks = 0;
  std::vector<Result<Stopwatch::time_point>> outcomes(reducers, began);
  {
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (auto& outcome : outcomes) {
      threads.emplace_back([&] {
        for (auto task = tasks++; outcome && task < job.partitions * job.passes; task = tasks++) {
          outcome = reduce(client, job, noise, task % job.partitions);
        }
      });
    }
  }
  const Seconds all = Stopwatch::now() - began;
  Stopwatch::time_point others_read = began;
  for (const auto& outcome : outcomes) {
    SHUFFLED_TRY(outcome);
    others_read = std::max(others_read, *outcome);
  }
  std::cout << all.count() << ' ' << Seconds(others_read - began).count() << '\n';
  return {};
}

Status run_jobs(const std::vector<std::string>& words) {
  SHUFFLED_CHECK(words.size() > 5);
  const auto client = client::Client::connect({.socket = words[1]});
  SHUFFLED_TRY(client);
  const auto noise = read_file(words[2], 64 * kMiB);
  SHUFFLED_TRY(noise);
  for (const std::string& path : std::span(words).subspan(5)) {
    const Job job = job_in(path, words[4] == "any");
    SHUFFLED_TRY(run_job(*client, job, bytes_of(*noise), std::stoi(words[3])));
  }
  return {};
}

}  // namespace
}  // namespace shuffled

int main(int count, char** words) {
  const shuffled::Status outcome = shuffled::run_jobs({words, words + count});
  if (!outcome) std::cerr << outcome.error().message << '\n';
  return outcome ? 0 : 1;
}
