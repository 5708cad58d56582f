#include "tests/support/testing.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <future>
#include <latch>
#include <thread>

namespace shuffled::testing {

namespace fs = std::filesystem;

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("expected " + what);
}

void check_error(const Error& error, Code code, const std::string& cause) {
  INFO(error.message);
  CHECK(name_of(error.code) == name_of(code));
  CHECK_THAT(error.message, ContainsSubstring(cause));
}

void in_parallel(std::size_t threads, const std::function<void(std::size_t)>& work) {
  std::latch start(static_cast<std::ptrdiff_t>(threads));
  std::vector<std::future<void>> running(threads);
  for (std::size_t index = 0; index < threads; ++index) {
    running[index] = std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      work(index);
    });
  }
  for (auto& thread : running) thread.get();
}

bool eventually(const std::function<bool()>& condition, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

std::string block_for(std::uint64_t map, std::uint32_t partition, std::size_t size) {
  std::string block(size + sizeof(std::uint64_t), '\0');
  std::uint64_t state = (map << 24 ^ partition) * 0x9e3779b97f4a7c15 + 1;
  for (std::size_t offset = 0; offset < size; offset += sizeof state) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const std::uint64_t word = state ^ state >> 32;
    std::memcpy(&block[offset], &word, sizeof word);
  }
  block.resize(size);
  return block;
}

void write_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
}

void flip_byte(const fs::path& path, std::uint64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 0x10)).flush();
  expect(file.good(), "a byte to flip in " + path.string());
}

std::vector<fs::path> segments_in(const fs::path& data_directory) {
  std::vector<fs::path> paths(fs::directory_iterator(data_directory / "segments"), {});
  std::ranges::sort(paths);
  return paths;
}

TempDirectory::TempDirectory(const fs::path& parent) {
  std::string pattern = parent / "shuffled-test-XXXXXX";
  expect(::mkdtemp(pattern.data()) != nullptr, "a temporary directory");
  path_ = pattern;
}

TempDirectory::~TempDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace shuffled::testing
