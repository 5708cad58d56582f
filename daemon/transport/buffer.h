// Memory that bulk bytes move from and into.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/threads.h"
#include "common/types.h"

namespace shuffled {

class Splices;

// Long-lived memory. Each rail registers all of it when it first needs some.
struct Registration {
  struct Handle {
    const void* context = nullptr;
    std::shared_ptr<void> memory;
  };

  explicit Registration(MutableBytes all) : bytes(all) {}

  const MutableBytes bytes;
  Mutex mutex;
  // By RDMA port.
  std::map<std::string, Handle> handles SHUFFLED_GUARDED_BY(mutex);
};

struct Buffer {
  MutableBytes bytes;
  // Without one, a rail registers the bytes for each transfer, which is slow.
  Registration* registration = nullptr;
  // Bytes that take the place of some of these. Only for sending, on a link that takes them.
  const Splices* splices = nullptr;
  // Keeps the bytes from any other use. A rail needs it, since its transfers cannot be cancelled.
  std::shared_ptr<void> owner;

  Buffer first(std::size_t size) const { return {bytes.first(size), registration, splices, owner}; }
};

}  // namespace shuffled
