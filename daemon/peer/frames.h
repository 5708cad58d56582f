// Builds the peer protocol's requests, and checks those that arrive.
#pragma once

#include <cstdint>
#include <optional>

#include "common/error.h"
#include "daemon/store/batch.h"
#include "daemon/transport/transport_kind.h"
#include "shuffled/peer/v1/peer.pb.h"

namespace shuffled {

namespace wire = peer::v1;

inline constexpr std::uint32_t kOldestProtocol = 2;
inline constexpr std::uint32_t kNewestProtocol = 2;

// A hello names at most this many former ids.
inline constexpr int kMostFormerIds = 256;

// This daemon, as peers know it.
struct PeerIdentity {
  Location location;
  std::vector<std::string> former_ids_in_use;
  TransportKind transport = TransportKind::kUcx;
};

wire::Frame hello_frame(const PeerIdentity& self, const std::string& accepted_at);
// Fails, naming both sides' versions, if there is no protocol version in common.
Status check_hello(const wire::Hello& hello);

// As errors and logs show it.
inline std::string error_id_of(std::uint64_t fetch_id) { return std::format("{:016x}", fetch_id); }

wire::Frame ping_frame(bool is_reply);
wire::Frame error_frame(const Error& error);

wire::AppKey to_proto(const AppKey& app);
Result<AppKey> from_proto(const wire::AppKey& app);

wire::Frame pull_frame(const Selection& selection, std::size_t capacity);
Result<Selection> selection_in(const wire::Pull& pull);

wire::Frame pulled_frame(const BatchLayout& layout);
// Checks that the reply answers `pull`, fits its capacity, and moves the cursor forward.
Result<BatchLayout> layout_in(const wire::Frame& reply, std::size_t bulk_size,
                              const Selection& asked, std::size_t capacity);

}  // namespace shuffled
