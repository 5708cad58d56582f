#include "daemon/store/prefetch.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace shuffled {

void start_reading(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end) {
  // Linux cuts each call down to the disk's largest request, which may be this small. The calls
  // overlap, so that a disk that takes more gets fewer requests.
  constexpr std::uint64_t kSureBytes = 128 * kKiB;
  static const std::uint64_t page = ::getpagesize();
  for (std::uint64_t at = begin - begin % page; at < end && !segment.health().is_hung();
       at += kSureBytes) {
    next_step_waits_on(&segment.health());
    ::madvise(const_cast<std::byte*>(&mapped[at]), std::min(end - at, 2 * kSureBytes),
              MADV_WILLNEED);
  }
}

void evict(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end) {
  if (segment.health().is_hung()) return;
  next_step_waits_on(&segment.health());
  const auto file = open_file(segment.path, O_RDONLY | O_NOFOLLOW);
  if (!file) return;
  // A page that is mapped counts as in use.
  ::madvise(const_cast<std::byte*>(&mapped[begin]), end - begin, MADV_DONTNEED);
  ::posix_fadvise(file->get(), static_cast<off_t>(begin), static_cast<off_t>(end - begin),
                  POSIX_FADV_DONTNEED);
}

Prefetch::Prefetch(const Segment& segment, Bytes mapped, std::uint64_t begin, std::uint64_t end,
                   std::size_t chunk)
    : segment_(&segment),
      mapped_(mapped),
      begin_(begin),
      end_(std::max(begin, end)),
      chunk_(chunk),
      is_started_((end_ - begin + chunk - 1) / chunk) {}

void Prefetch::reach_new(std::uint64_t offset) {
  if (offset < begin_ || offset >= end_) return;
  const std::size_t first = (offset - begin_) / chunk_;
  last_chunk_ = begin_ + first * chunk_;
  for (std::size_t index = first; index < std::min(first + 2, is_started_.size()); ++index) {
    if (is_started_[index]) continue;
    is_started_[index] = true;
    const std::uint64_t start = begin_ + index * chunk_;
    start_reading(*segment_, mapped_, start, std::min(start + chunk_, end_));
  }
}

}  // namespace shuffled
