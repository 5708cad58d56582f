#include "daemon/window/window.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "common/text.h"

namespace shuffled {
namespace {

Result<Descriptor> create_sealed_memory(std::size_t size) {
  Descriptor memory(::memfd_create("shuffled-window", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return fail_errno(errno, "cannot create shared memory");
  }
  return memory;
}

}  // namespace

Buffer Region::buffer() const {
  return {window_->mapping_.bytes().subspan(offset_, size_), &window_->registration_};
}

void Region::shrink(std::size_t size) {
  size = whole_pages(size);
  if (!window_ || size >= size_) return;
  window_->take_back(offset_ + size, size_ - size);
  size_ = size;
}

WindowShare::WindowShare(std::shared_ptr<Window> window)
    : window_(std::move(window)), counted_(window_->shares_) {}

std::size_t WindowShare::size() const {
  return window_->size() / std::max<std::size_t>(2, window_->shares_);
}

std::optional<Region> WindowShare::lend(std::size_t least, std::size_t most) const {
  return window_->lend(least, most);
}

Result<Window::Created> Window::create(std::size_t wanted, Budget& budget, Counter& open_windows) {
  // No window takes more than a quarter of what is left, so that later clients get one too.
  std::size_t size = whole_pages(std::clamp(wanted, kMinWindowBytes, kMaxWindowBytes));
  while (size > kMinWindowBytes && size > budget.borrowable() / 4) {
    size = std::max(whole_pages(size / 2), kMinWindowBytes);
  }
  // The extra eighth is for the piece tables of its batches, which are copied into messages.
  std::optional<Reservation> memory = budget.borrow(size + size / 8);
  if (!memory) {
    return fail(Code::kResourceExhausted,
                "no memory for a window: half of the daemon's budget, or of this user's quota, is "
                "in use");
  }
  auto descriptor = create_sealed_memory(size);
  SHUFFLED_TRY(descriptor);
  auto mapping = Mapping::of_file(*descriptor, size, PROT_READ | PROT_WRITE);
  SHUFFLED_TRY(mapping);
  return Created{std::make_shared<Window>(std::move(*memory), std::move(*mapping), open_windows),
                 std::move(*descriptor)};
}

Window::Window(Reservation memory, Mapping mapping, Counter& open_windows)
    : counted_(open_windows),
      memory_(std::move(memory)),
      mapping_(std::move(mapping)),
      registration_(mapping_.bytes()),
      free_(size()) {}

std::optional<Region> Window::lend(std::size_t least, std::size_t most) {
  const Lock lock(mutex_);
  const auto run = free_.take(least, most);
  if (!run) return std::nullopt;
  return Region(shared_from_this(), run->offset, run->size);
}

void Window::take_back(std::size_t offset, std::size_t size) {
  const Lock lock(mutex_);
  free_.put_back({offset, size});
}

}  // namespace shuffled
