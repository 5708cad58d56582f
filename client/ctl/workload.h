// The shuffle that `bench` publishes and fetches. A request is one reducer's: one partition of
// every map.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>

#include "client/ctl/commands.h"

namespace shuffled::ctl {

struct Measurement {
  std::uint64_t bytes = 0;
  std::chrono::duration<double> time{};
};

class Workload {
 public:
  Workload(const Bench& bench, client::App app);

  std::uint64_t maps() const { return maps_; }
  std::uint32_t partitions() const { return partitions_; }
  std::uint64_t size() const { return maps_ * partitions_ * bench_.block_size; }

  Result<Measurement> publish(const client::Client& client) const;
  Result<client::Removal> remove(const client::Client& client) const { return client.remove(app_); }

  // Fetches every block, again and again until `at_least` has passed, but starts no request after
  // the bench's `stop_after`. Besides the checksums that the client verifies, each block must come
  // in its turn, have its size, and carry its own map and partition.
  Result<Measurement> fetch(const client::Client& client, const Location& source,
                            std::chrono::milliseconds at_least, const std::string& label) const;

 private:
  Status read_request(client::Fetcher& fetcher, std::span<const MapId> maps,
                      std::uint32_t partition) const;

  Bench bench_;
  client::App app_;
  std::uint64_t maps_;
  std::uint32_t partitions_;
};

}  // namespace shuffled::ctl
