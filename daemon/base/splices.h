// Parts of a buffer whose bytes wait in pipes instead, as references to the page cache.
//
// A disk thread fills the pipes, which is where a disk can block or fail. A loop then empties them
// into a socket, which copies nothing and touches no disk.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/posix.h"

namespace shuffled {

class Splices {
 public:
  struct Gap {
    // In the buffer.
    std::size_t offset;
    std::size_t size;
    // Its next bytes are this gap's.
    int pipe;
  };

  Splices() = default;
  Splices(const Splices&) = delete;
  Splices& operator=(const Splices&) = delete;
  ~Splices();

  // Offsets must rise. Returns how many bytes it took; the rest is for the caller to copy.
  std::size_t add(std::size_t offset, const Descriptor& file, std::uint64_t file_offset,
                  std::size_t size);
  // Forgets all from this offset on. Nothing may be added afterwards.
  void cut_at(std::size_t offset);

  std::span<const Gap> gaps() const { return gaps_; }
  std::size_t size() const;

 private:
  struct Pipe {
    Descriptor out;
    Descriptor in;
  };

  bool add_pipe();

  std::vector<Pipe> pipes_;
  std::vector<Gap> gaps_;
  bool has_failed_ = false;
};

}  // namespace shuffled
