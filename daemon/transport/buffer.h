// Memory that a transport can move bytes from and into.
#pragma once

#include <memory>

#include "common/error.h"
#include "common/types.h"

namespace shuffled {

class Splices;

// Keeps memory known to the network device. It must outlive every transfer that uses it, and must
// not outlive its transport.
class Registration {
 public:
  virtual ~Registration() = default;
};

struct Buffer {
  MutableBytes bytes;
  // Without one, the transport registers the bytes for each transfer, which is slow.
  const Registration* registration = nullptr;
  // Bytes that take the place of some of these. Only for sending, on a link that takes them.
  const Splices* splices = nullptr;

  Buffer first(std::size_t size) const { return {bytes.first(size), registration, splices}; }
};

class Registrar {
 public:
  virtual ~Registrar() = default;
  // Safe from any thread. It may block while pages are pinned.
  virtual Result<std::unique_ptr<Registration>> register_memory(MutableBytes memory) = 0;
};

}  // namespace shuffled
