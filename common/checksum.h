#pragma once

#include <crc32c/crc32c.h>

#include <cstdint>

#include "common/error.h"
#include "common/types.h"

namespace shuffled {

// CRC32C. Pass the checksum of the bytes before these as `so_far` to continue it.
inline std::uint32_t checksum_of(Bytes bytes, std::uint32_t so_far = 0) {
  return crc32c::Extend(so_far, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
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
