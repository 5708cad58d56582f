// A real shuffled process on loopback, and the client calls that tests repeat.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "shuffled/v1/node.pb.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

class TestDaemon {
 public:
  explicit TestDaemon(std::vector<std::string> flags = {});
  TestDaemon(const TestDaemon&) = delete;
  TestDaemon& operator=(const TestDaemon&) = delete;
  // Fails the test unless the daemon stops cleanly, which is also how a sanitizer's report shows.
  ~TestDaemon();

  // On the same port as before.
  void start();
  void kill();
  // Returns once every thread has stopped, which on a busy machine is well after the signal.
  void freeze() const;

  client::Client connect(client::Options options = {}) const;
  v1::GetStatusResponse status() const { return must(connect().status()); }
  std::filesystem::path data_directory() const { return root_ / "data"; }

 private:
  void signal(int number) const;

  TempDirectory root_;
  std::vector<std::string> flags_;
  std::string address_ = "127.0.0.1:0";
  pid_t pid_ = 0;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): so short a string allocates nothing.
inline const client::App kApp{"etl"};
inline constexpr ShuffleId kShuffle{0};

// Every block is block_for(map, partition, size).
Output publish(const client::Client& client, std::uint64_t map,
               const std::vector<std::size_t>& sizes);

std::unique_ptr<client::Fetcher> start_fetch(const client::Client& client,
                                             const std::vector<Output>& outputs,
                                             PartitionRange partitions);

// Puts a fetch's blocks together one chunk at a time, and compares each with what publish() wrote.
class BlockChecker {
 public:
  BlockChecker(std::unique_ptr<client::Fetcher> fetcher, std::vector<std::size_t> sizes)
      : fetcher_(std::move(fetcher)), sizes_(std::move(sizes)) {}

  // False after the last chunk.
  Result<bool> step();
  // Returns how many blocks there were in all.
  Result<std::size_t> finish();

 private:
  std::unique_ptr<client::Fetcher> fetcher_;
  std::vector<std::size_t> sizes_;
  std::string block_;
  std::size_t blocks_ = 0;
};

// Fetches and checks every partition of the outputs, and returns the number of blocks.
Result<std::size_t> fetch_all(const client::Client& client, const std::vector<Output>& outputs,
                              const std::vector<std::size_t>& sizes);

}  // namespace shuffled::testing
