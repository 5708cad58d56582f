#include "daemon/store/format.h"

#include <cstring>

namespace shuffled::format {
namespace {

#ifdef __x86_64__
[[gnu::target("sse4.2")]] std::uint32_t with_crc_instruction(Bytes words, std::uint32_t so_far) {
  std::uint32_t state = ~so_far;
  for (std::uint32_t word = 0; !words.empty(); words = words.subspan(sizeof word)) {
    std::memcpy(&word, words.data(), sizeof word);
    state = __builtin_ia32_crc32si(state, word);
  }
  return ~state;
}
#endif

}  // namespace

std::uint32_t checksum_of_words(Bytes words, std::uint32_t so_far) {
#ifdef __x86_64__
  if (words.size() % sizeof so_far == 0 && __builtin_cpu_supports("sse4.2") != 0) {
    return with_crc_instruction(words, so_far);
  }
#endif
  return checksum_of(words, so_far);
}

}  // namespace shuffled::format
