// What each fuzz target defines. A finding is a crash, a sanitizer's report, or a failed check.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace shuffled::fuzz {

// Valid inputs to start from.
std::vector<std::string> seeds();

void try_input(std::string_view input);

// Takes a value off the front. What is missing is zero.
template <typename T>
T take(std::string_view& input) {
  T value{};
  const std::size_t size = std::min(sizeof value, input.size());
  if (size > 0) std::memcpy(static_cast<void*>(&value), input.data(), size);
  input.remove_prefix(size);
  return value;
}

template <typename T>
std::string raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace shuffled::fuzz
