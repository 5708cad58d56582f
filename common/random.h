// The only randomness that the daemon's own code draws. The simulation links its own.
#pragma once

#include <string>
#include <vector>

#include "common/text.h"
#include "common/types.h"

namespace shuffled {

void fill_random(MutableBytes bytes);

template <typename T>
T random_value() {
  T value{};
  fill_random(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// `byte_count` random bytes, in hexadecimal.
inline std::string random_hex(std::size_t byte_count) {
  std::vector<std::byte> bytes(byte_count);
  fill_random(bytes);
  return to_hex(bytes);
}

}  // namespace shuffled
