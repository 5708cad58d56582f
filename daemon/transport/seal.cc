#include "daemon/transport/seal.h"

#include <openssl/evp.h>

#include <memory>

#include "common/posix.h"
#include "common/random.h"

namespace shuffled {
namespace {

bool run_cipher(MutableBytes bytes, Seal& seal, bool encrypts) {
  constexpr std::array<std::uint8_t, 12> kNonce{};
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> owner(EVP_CIPHER_CTX_new(),
                                                                              EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* cipher = owner.get();
  const auto move_tag = [&](int way) {
    return EVP_CIPHER_CTX_ctrl(cipher, way, sizeof seal.tag, seal.tag.data()) == 1;
  };
  auto* data = reinterpret_cast<unsigned char*>(bytes.data());
  int size = 0;
  return cipher != nullptr &&
         EVP_CipherInit(cipher, EVP_aes_128_gcm(), seal.key.data(), kNonce.data(), encrypts) == 1 &&
         EVP_CipherUpdate(cipher, data, &size, data, static_cast<int>(bytes.size())) == 1 &&
         (encrypts || move_tag(EVP_CTRL_AEAD_SET_TAG)) &&
         EVP_CipherFinal_ex(cipher, data + size, &size) == 1 &&
         (!encrypts || move_tag(EVP_CTRL_AEAD_GET_TAG));
}

}  // namespace

Seal seal(MutableBytes bytes) {
  Seal made{.key = random_value<decltype(Seal::key)>()};
  SHUFFLED_CHECK(run_cipher(bytes, made, /*encrypts=*/true));
  return made;
}

bool unseal(MutableBytes bytes, Seal seal) { return run_cipher(bytes, seal, /*encrypts=*/false); }

}  // namespace shuffled
