// The daemon's one memory budget. Nothing ever waits for it: a request is funded or refused.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "common/error.h"

namespace shuffled {

class MemoryBudget;

// Bytes charged to the budget until this is destroyed.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept
      : budget_(other.budget_), size_(std::exchange(other.size_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Reservation();

  std::size_t size() const { return size_; }
  void absorb(Reservation other);

 private:
  friend class MemoryBudget;
  Reservation(MemoryBudget& budget, std::size_t size) : budget_(&budget), size_(size) {}

  MemoryBudget* budget_ = nullptr;
  std::size_t size_ = 0;
};

// Safe to use from any thread.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::size_t limit) : limit_(limit) {}

  // For what a request cannot do without. `purpose` completes "no memory for ...".
  Result<Reservation> reserve(std::size_t size, std::string_view purpose);

  // For what only adds speed. Half of the budget is kept from borrowers, so that they can never
  // crowd out a request.
  std::optional<Reservation> borrow(std::size_t size);

  // For what exists already, such as recovered outputs. It may pass the limit.
  Reservation charge(std::size_t size);

  std::size_t limit() const { return limit_; }
  std::size_t borrowable() const { return limit_ / 2 - std::min(limit_ / 2, used()); }
  std::size_t used() const { return used_; }
  std::size_t peak() const { return peak_; }

 private:
  friend class Reservation;
  std::optional<Reservation> take(std::size_t size, std::size_t ceiling);

  const std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<std::size_t> peak_ = 0;
};

}  // namespace shuffled
