// What all the C++ tests share.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled::testing {

using Catch::Matchers::ContainsSubstring;

// These two throw instead of asserting, so that any thread may use them.
template <typename T>
T must(Result<T> result) {
  if (!result) {
    throw std::runtime_error(
        std::format("{}: {}", name_of(result.error().code), result.error().message));
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <typename T>
Error error_of(const Result<T>& result) {
  if (result) throw std::runtime_error("it succeeded, and should have failed");
  return result.error();
}

void expect(bool condition, const std::string& what);

// Checks the code, and that the message names the cause.
void check_error(const Error& error, Code code, const std::string& cause);

// Runs `work(index)` on that many threads, all released at the same moment. Rethrows a failure.
void in_parallel(std::size_t threads, const std::function<void(std::size_t)>& work);

bool eventually(const std::function<bool()>& condition,
                std::chrono::seconds limit = std::chrono::seconds(30));

// Bytes that differ for every map and partition.
std::string block_for(std::uint64_t map, std::uint32_t partition, std::size_t size);

void write_file(const std::filesystem::path& path, std::string_view content);
void flip_byte(const std::filesystem::path& path, std::uint64_t offset);
std::vector<std::filesystem::path> segments_in(const std::filesystem::path& data_directory);

// Under /tmp, because Bazel's own directory is too long a path for a socket.
class TempDirectory {
 public:
  explicit TempDirectory(const std::filesystem::path& parent = "/tmp");
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace shuffled::testing
