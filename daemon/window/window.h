// Memory that the daemon shares with one client connection, and lends to its calls in regions.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "common/posix.h"
#include "common/threads.h"
#include "daemon/base/budget.h"
#include "daemon/base/counters.h"
#include "daemon/base/free_pages.h"
#include "daemon/transport/buffer.h"

namespace shuffled {

class Window;

// Goes back to its window when destroyed. The client can change its bytes at any moment, so
// nothing that is read from it may be trusted, or read twice.
class Region {
 public:
  Region(Region&& other) noexcept = default;
  Region& operator=(Region&&) = delete;
  ~Region() { shrink(0); }

  std::size_t offset() const { return offset_; }
  std::size_t size() const { return size_; }
  Buffer buffer() const;

  // Gives back the whole pages beyond `size`.
  void shrink(std::size_t size);

 private:
  friend class Window;
  Region(std::shared_ptr<Window> window, std::size_t offset, std::size_t size)
      : window_(std::move(window)), offset_(offset), size_(size) {}

  std::shared_ptr<Window> window_;
  std::size_t offset_;
  std::size_t size_;
};

// A call's claim on a window. Calls split a window evenly, so that a busy client's calls all stay
// in shared memory instead of the first few taking all of it.
class WindowShare {
 public:
  explicit WindowShare(std::shared_ptr<Window> window);

  // The most that this call should hold now. Never above half, in case its client stops reading.
  std::size_t size() const;
  // A region of `most` bytes, or else the largest one of at least `least`. Never waits.
  std::optional<Region> lend(std::size_t least, std::size_t most) const;

 private:
  std::shared_ptr<Window> window_;
  Counted counted_;
};

// Safe to use from any thread. Its regions keep it mapped and registered, so it outlasts the last
// transfer into it.
class Window : public std::enable_shared_from_this<Window> {
 public:
  struct Created {
    std::shared_ptr<Window> window;
    // For the client. It is sealed against resizing, so the client cannot make the daemon fault.
    Descriptor descriptor;
  };

  // Halves the size until the budget can spare it easily.
  static Result<Created> create(std::size_t wanted, Budget& budget, Counter& open_windows);
  Window(Reservation memory, Mapping mapping, Counter& open_windows);

  std::size_t size() const { return mapping_.bytes().size(); }

 private:
  friend class Region;
  friend class WindowShare;
  std::optional<Region> lend(std::size_t least, std::size_t most);
  void take_back(std::size_t offset, std::size_t size);

  Counted counted_;
  Reservation memory_;
  Mapping mapping_;
  Registration registration_;
  Counter shares_ = 0;
  Mutex mutex_;
  FreePages free_ SHUFFLED_GUARDED_BY(mutex_);
};

}  // namespace shuffled
