#pragma once

#include <isa-l/crc.h>

#include <algorithm>
#include <cstdint>

#include "common/error.h"
#include "common/types.h"

namespace shuffled {

// CRC32C. Pass the checksum of the bytes before these as `so_far` to continue it.
inline std::uint32_t checksum_of(Bytes bytes, std::uint32_t so_far = 0) {
  std::uint32_t state = ~so_far;
  while (!bytes.empty()) {
    // ISA-L counts in an int, and only reads the bytes.
    const std::size_t size = std::min(bytes.size(), kGiB);
    auto* start = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = ::crc32_iscsi(start, static_cast<int>(size), state);
    bytes = bytes.subspan(size);
  }
  return ~state;
}

// What a reader reports for a piece that fails its checksum.
inline Failure checksum_mismatch(const Location& source, ShuffleId shuffle, MapId map,
                                 std::uint32_t partition) {
  const std::string where = source.address.empty() ? "" : std::format(" at {}", source.address);
  return Failure(
      Error{Code::kDataLoss, Scope::kOutput,
            std::format(
                "map {} of shuffle {}{}: partition {} fails its checksum, so its bytes are damaged",
                map.value(), shuffle.value(), where, partition),
            source, map});
}

}  // namespace shuffled
