// Encrypts a batch in place, with AES-128-GCM. TLS's own records would cost a copy, a system call
// for each 16 KiB, and keep a connection on one core.
#pragma once

#include <array>
#include <cstdint>

#include "common/types.h"

namespace shuffled {

// It travels inside TLS. Each key is random and seals one batch, so no nonce can repeat.
struct Seal {
  std::array<std::uint8_t, 16> key;
  std::array<std::uint8_t, 16> tag;
};

Seal seal(MutableBytes bytes);
// False if the bytes are not those that were sealed.
[[nodiscard]] bool unseal(MutableBytes bytes, Seal seal);

}  // namespace shuffled
