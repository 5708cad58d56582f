#include "daemon/base/free_pages.h"

#include <algorithm>

namespace shuffled {

// The lowest offset wins, which keeps the pages in use few, and warm in the cache.
std::optional<FreePages::Run> FreePages::take(std::size_t least, std::size_t most) {
  most = std::max(whole_pages(least), most / kPageBytes * kPageBytes);
  const auto best = std::ranges::max_element(
      runs_, {}, [most](const auto& run) { return std::min(run.second, most); });
  if (best == runs_.end() || best->second < least) return std::nullopt;
  const auto [offset, length] = *best;
  runs_.erase(best);
  if (length > most) runs_.emplace(offset + most, length - most);
  size_ -= std::min(length, most);
  return Run{offset, std::min(length, most)};
}

void FreePages::put_back(Run run) {
  size_ += run.size;
  if (auto after = runs_.extract(run.offset + run.size)) run.size += after.mapped();
  const auto inserted = runs_.emplace(run.offset, run.size).first;
  if (inserted == runs_.begin()) return;
  if (auto& before = *std::prev(inserted); before.first + before.second == run.offset) {
    before.second += run.size;
    runs_.erase(inserted);
  }
}

bool FreePages::has_run_of(std::size_t size) const {
  return std::ranges::any_of(runs_, [size](const auto& run) { return run.second >= size; });
}

}  // namespace shuffled
