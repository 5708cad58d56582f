#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "common/error.h"

namespace shuffled {

inline constexpr std::size_t kMaxAppNameBytes = 255;
inline constexpr std::size_t kMaxSecretBytes = 1024;

using Uid = std::uint32_t;
using SecretDigest = std::array<std::byte, 32>;
using Owner = std::variant<Uid, SecretDigest>;

SecretDigest digest_of(std::string_view secret);

// An app's identity. Access control is only this: without the owner, nobody can name the app.
struct AppKey {
  std::string name;
  Owner owner;

  // The secret owns the app if there is one, and else the uid.
  static Result<AppKey> make(std::string_view name, std::string_view secret, Uid uid);

  // A short stand-in for the key that is safe to show, and to use in a file name.
  std::string id() const;
  // For taking turns with other apps.
  std::size_t flow() const;

  auto operator<=>(const AppKey&) const = default;
};

}  // namespace shuffled
