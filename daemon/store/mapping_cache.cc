#include "daemon/store/mapping_cache.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace shuffled {

Result<std::shared_ptr<const Mapping>> MappingCache::get(const Segment& segment,
                                                         std::uint64_t size) {
  const Clock::time_point now = Clock::now();
  {
    const Lock lock(mutex_);
    const auto found = entries_.find(segment.id);
    if (found != entries_.end() && found->second.mapping->bytes().size() >= size) {
      found->second.last_used = now;
      return found->second.mapping;
    }
  }
  const auto file = open_file(segment.path, O_RDONLY | O_NOFOLLOW);
  SHUFFLED_TRY(file);
  // Address space is cheap, and mapping ahead of the file spares a new mapping as it grows.
  auto made =
      Mapping::of_file(*file, std::bit_ceil(std::max<std::uint64_t>(size, 2 * kGiB)), PROT_READ);
  SHUFFLED_TRY(made);
  auto mapping = std::make_shared<const Mapping>(std::move(*made));

  Entry replaced;
  decltype(entries_)::node_type evicted;
  const Lock lock(mutex_);
  if (segment.removed) return mapping;
  replaced = std::exchange(entries_[segment.id], {mapping, now});
  if (entries_.size() > limit_) {
    evicted = entries_.extract(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_used; }));
  }
  return mapping;
}

void MappingCache::forget(const Segment& segment) {
  decltype(entries_)::node_type forgotten;
  const Lock lock(mutex_);
  forgotten = entries_.extract(segment.id);
}

void MappingCache::drop_unused_since(Clock::time_point time) {
  std::vector<std::shared_ptr<const Mapping>> dropped;
  const Lock lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    const bool unused = entry.second.last_used < time;
    if (unused) dropped.push_back(entry.second.mapping);
    return unused;
  });
}

}  // namespace shuffled
