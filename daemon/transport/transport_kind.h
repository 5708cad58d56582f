#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace shuffled {

// How bulk bytes go: by RDMA where it works and else by TCP, by RDMA alone, encrypted, or by TCP.
enum class TransportKind : std::uint8_t { kUcx, kRdma, kTls, kTcp };

inline constexpr auto kTransportNames =
    std::to_array<std::string_view>({"ucx", "rdma", "tls", "tcp"});

}  // namespace shuffled
