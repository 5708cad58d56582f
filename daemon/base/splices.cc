#include "daemon/base/splices.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace shuffled {
namespace {

// By default Linux allows pipes of this size, and 64 of them to each user.
constexpr int kPipeBytes = kMiB;
constexpr std::size_t kMostPipes = 48;

std::atomic<std::size_t> open_pipes = 0;

}  // namespace

Splices::~Splices() { open_pipes -= pipes_.size(); }

std::size_t Splices::add(std::size_t offset, const Descriptor& file, std::uint64_t file_offset,
                         std::size_t size) {
  std::size_t taken = 0;
  for (bool is_full = pipes_.empty(); taken < size && !has_failed_;) {
    if (is_full && !add_pipe()) {
      has_failed_ = true;
      break;
    }
    auto position = static_cast<off64_t>(file_offset + taken);
    const Pipe& pipe = pipes_.back();
    const ssize_t count =
        ::splice(file.get(), &position, pipe.in.get(), nullptr, size - taken, SPLICE_F_NONBLOCK);
    // A new pipe that takes nothing is not full: the file is at fault.
    has_failed_ = count == 0 || (count < 0 && (errno != EAGAIN || is_full));
    is_full = count < 0;
    if (count <= 0) continue;
    if (gaps_.empty() || gaps_.back().pipe != pipe.out.get() ||
        gaps_.back().offset + gaps_.back().size != offset + taken) {
      gaps_.emplace_back(offset + taken, 0, pipe.out.get());
    }
    gaps_.back().size += count;
    taken += count;
  }
  return taken;
}

void Splices::cut_at(std::size_t offset) {
  has_failed_ = true;
  std::erase_if(gaps_, [offset](const Gap& gap) { return gap.offset >= offset; });
  for (Gap& gap : gaps_) gap.size = std::min(gap.size, offset - gap.offset);
}

std::size_t Splices::size() const {
  std::size_t total = 0;
  for (const Gap& gap : gaps_) total += gap.size;
  return total;
}

bool Splices::add_pipe() {
  std::array<int, 2> ends{};
  if (++open_pipes > kMostPipes || ::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    --open_pipes;
    return false;
  }
  pipes_.emplace_back(Descriptor(ends[0]), Descriptor(ends[1]));
  return ::fcntl(ends[1], F_SETPIPE_SZ, kPipeBytes) >= 0;
}

}  // namespace shuffled
