#include "common/random.h"

#include <sys/random.h>

#include <cerrno>

namespace shuffled {

void fill_random(MutableBytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::getrandom(bytes.data(), bytes.size(), 0);
    SHUFFLED_CHECK(count > 0 || errno == EINTR);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

}  // namespace shuffled
