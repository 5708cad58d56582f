#include "daemon/store/app_key.h"

#include <openssl/sha.h>

#include "common/text.h"

namespace shuffled {

SecretDigest digest_of(std::string_view secret) {
  SecretDigest digest{};
  ::SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
           reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

Result<AppKey> AppKey::make(std::string_view name, std::string_view secret, Uid uid) {
  if (name.empty() || name.size() > kMaxAppNameBytes) {
    return fail(Code::kInvalidArgument, "an app's name must have 1 to {} bytes, not {}",
                kMaxAppNameBytes, name.size());
  }
  if (secret.size() > kMaxSecretBytes) {
    return fail(Code::kInvalidArgument, "an app's secret must have at most {} bytes, not {}",
                kMaxSecretBytes, secret.size());
  }
  return AppKey{std::string(name), secret.empty() ? Owner(uid) : Owner(digest_of(secret))};
}

std::size_t AppKey::flow() const {
  const auto* uid = std::get_if<Uid>(&owner);
  const std::hash<std::string_view> hash;
  return hash(name) ^ (uid != nullptr ? *uid : hash(text_of(std::get<SecretDigest>(owner))));
}

std::string AppKey::id() const {
  const auto* uid = std::get_if<Uid>(&owner);
  const std::string who =
      uid != nullptr ? std::format("uid {}", *uid) : to_hex(std::get<SecretDigest>(owner));
  const SecretDigest digest = digest_of(who + "/" + name);
  return to_hex(std::span(digest).first(8));
}

}  // namespace shuffled
