#include "daemon/peer/trust.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <ranges>

#include "common/posix.h"

namespace shuffled {
namespace {

namespace fs = std::filesystem;

// Whoever is dialled sees a proof, and can try to guess its key offline.
constexpr std::size_t kShortestKey = 32;

std::string_view trimmed(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::string_view kSpace = " \t\r";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(kSpace)));
  return line.substr(0, line.find_last_not_of(kSpace) + 1);
}

// No message holds any of the file's text.
Result<std::vector<std::string>> keys_in(const fs::path& path) {
  const auto text = read_file(path);
  SHUFFLED_TRY(text);
  std::error_code ignored;
  if ((fs::status(path, ignored).permissions() & fs::perms::others_all) != fs::perms::none) {
    return fail(Code::kInvalidArgument, "{} is open to all users; run chmod o= on it",
                path.string());
  }
  std::vector<std::string> keys;
  for (const auto [index, line] : std::views::enumerate(std::views::split(*text, '\n'))) {
    const std::string_view key = trimmed(std::string_view(line));
    if (key.empty() || key.starts_with('#')) continue;
    const bool is_plain = std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; });
    if (key.size() < kShortestKey || !is_plain) {
      return fail(Code::kInvalidArgument,
                  "line {} of {} is not a key, which is {} or more ASCII characters with no space; "
                  "`openssl rand -hex 32` makes one",
                  index + 1, path.string(), kShortestKey);
    }
    keys.emplace_back(key);
  }
  if (keys.empty()) return fail(Code::kInvalidArgument, "{} holds no key", path.string());
  return keys;
}

}  // namespace

std::string new_challenge() {
  std::string challenge(kChallengeBytes, '\0');
  fill_random(std::as_writable_bytes(std::span(challenge)));
  return challenge;
}

std::string proof_of(const std::string& key, Side side, const Transcript& transcript) {
  const std::string text = (side == Side::kDialler ? "shuffled dialler " : "shuffled acceptor ") +
                           transcript.dialler_challenge + transcript.acceptor_challenge +
                           transcript.dialled;
  std::string proof(EVP_MD_get_size(EVP_sha256()), '\0');
  SHUFFLED_CHECK(::HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                        reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                        reinterpret_cast<unsigned char*>(proof.data()), nullptr) != nullptr);
  return proof;
}

bool is_proof_of(const std::string& key, Side side, const Transcript& transcript,
                 const std::string& proof) {
  const std::string right = proof_of(key, side, transcript);
  return transcript.dialler_challenge.size() == kChallengeBytes &&
         transcript.acceptor_challenge.size() == kChallengeBytes && proof.size() == right.size() &&
         CRYPTO_memcmp(proof.data(), right.data(), right.size()) == 0;
}

Status ClusterKeys::load(const fs::path& path) {
  auto keys = keys_in(path);
  if (!keys) return fail_in("'peers.key_file'", keys.error());
  const std::scoped_lock lock(mutex_);
  keys_ = std::move(*keys);
  return {};
}

std::vector<std::string> ClusterKeys::all() const {
  const std::scoped_lock lock(mutex_);
  return keys_;
}

Status PeerTrust::check_allowed(const boost::asio::ip::address& address) const {
  if (allowed.contains(address)) return {};
  return fail(Code::kPermissionDenied, "{} is outside the 'peers.allow' setting",
              address.to_string());
}

}  // namespace shuffled
