#include "tests/system/test_daemon.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace shuffled::testing {

TestDaemon::TestDaemon(std::vector<std::string> flags) : flags_(std::move(flags)) { start(); }

TestDaemon::~TestDaemon() {
  if (pid_ == 0) return;
  signal(SIGCONT);
  signal(SIGTERM);
  int outcome = -1;
  ::waitpid(pid_, &outcome, 0);
  CHECK(outcome == 0);
}

void TestDaemon::start() {
  std::vector<std::string> words{"daemon/shuffled", "--socket",       root_ / "socket",
                                 "--data-dir",      data_directory(), "--listen",
                                 address_,          "--log-level",    "warning"};
  words.insert(words.end(), flags_.begin(), flags_.end());
  // The daemons make their cluster key at home, and the real one is read-only in Bazel's sandbox.
  static const TempDirectory home;
  words.insert(words.begin(), {"/usr/bin/env", "HOME=" + (home / "").string()});
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  expect(::posix_spawn(&pid_, pointers[0], nullptr, nullptr, pointers.data(), environ) == 0,
         "the daemon to start");
  if (!eventually(
          [this] { return client::Client::connect({.socket = root_ / "socket"}).has_value(); })) {
    kill();
    expect(false, "the daemon to listen");
  }
  address_ = status().location().address();
}

void TestDaemon::kill() {
  signal(SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void TestDaemon::freeze() const {
  signal(SIGSTOP);
  int outcome = 0;
  expect(::waitpid(pid_, &outcome, WUNTRACED) == pid_ && WIFSTOPPED(outcome), "the daemon to stop");
}

void TestDaemon::signal(int number) const {
  SHUFFLED_CHECK(pid_ > 0);
  ::kill(pid_, number);
}

client::Client TestDaemon::connect(client::Options options) const {
  options.socket = root_ / "socket";
  return must(client::Client::connect(std::move(options)));
}

Output publish(const client::Client& client, std::uint64_t map,
               const std::vector<std::size_t>& sizes) {
  const auto publisher = must(client.publish(kApp, kShuffle, MapId{map}, sizes.size()));
  for (std::uint32_t p = 0; p < sizes.size(); ++p) {
    must(publisher->write(p, bytes_of(block_for(map, p, sizes[p]))));
  }
  return must(publisher->commit());
}

std::unique_ptr<client::Fetcher> start_fetch(const client::Client& client,
                                             const std::vector<Output>& outputs,
                                             PartitionRange partitions) {
  return must(client.fetch({kApp, kShuffle, partitions, client::sources_of(outputs)}));
}

Result<bool> BlockChecker::step() {
  const auto next = fetcher_->next();
  SHUFFLED_TRY(next);
  if (*next == nullptr) {
    expect(block_.empty(), "no unfinished block at the end");
    return false;
  }
  const client::Chunk& chunk = **next;
  expect(chunk.offset == block_.size(), "chunks in order");
  block_ += text_of(chunk.data);
  if (chunk.ends_block) {
    expect(block_ == block_for(chunk.map.value(), chunk.partition, sizes_.at(chunk.partition)),
           "the block that was published");
    block_.clear();
    ++blocks_;
  }
  return true;
}

Result<std::size_t> BlockChecker::finish() {
  for (;;) {
    const auto more = step();
    SHUFFLED_TRY(more);
    if (!*more) return blocks_;
  }
}

Result<std::size_t> fetch_all(const client::Client& client, const std::vector<Output>& outputs,
                              const std::vector<std::size_t>& sizes) {
  return BlockChecker(start_fetch(client, outputs, {0, static_cast<std::uint32_t>(sizes.size())}),
                      sizes)
      .finish();
}

}  // namespace shuffled::testing
