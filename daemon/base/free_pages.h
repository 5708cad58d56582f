// Which pages of a stretch of memory are free. Its user locks it.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "common/types.h"

namespace shuffled {

inline constexpr std::size_t kPageBytes = 4 * kKiB;

constexpr std::size_t whole_pages(std::size_t size) {
  return (size + kPageBytes - 1) / kPageBytes * kPageBytes;
}

class FreePages {
 public:
  struct Run {
    std::size_t offset;
    std::size_t size;
  };

  explicit FreePages(std::size_t size) : runs_{{0, size}}, size_(size) {}

  // A run of `most` bytes, in whole pages, or else the longest one of at least `least`.
  std::optional<Run> take(std::size_t least, std::size_t most);
  void put_back(Run run);

  bool has_run_of(std::size_t size) const;
  std::size_t size() const { return size_; }

 private:
  // Lengths, by offset.
  std::map<std::size_t, std::size_t> runs_;
  std::size_t size_;
};

}  // namespace shuffled
