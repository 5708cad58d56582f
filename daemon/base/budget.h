// An allowance of memory or disk space. Nothing ever waits for one: a request is funded or refused.
#pragma once

#include <atomic>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/error.h"

namespace shuffled {

class Budget;

// Charged to a budget, and to those above it, until this is destroyed.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept
      : budget_(std::move(other.budget_)), size_(std::exchange(other.size_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Reservation();

  std::size_t size() const { return size_; }
  // Both must be of one budget, unless either is empty.
  void absorb(Reservation other);

 private:
  friend class Budget;
  Reservation(std::shared_ptr<Budget> budget, std::size_t size)
      : budget_(std::move(budget)), size_(size) {}

  std::shared_ptr<Budget> budget_;
  std::size_t size_ = 0;
};

// Safe to use from any thread.
class Budget {
 public:
  static constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

  struct Terms {
    std::size_t limit = kUnlimited;
    // These word a refusal.
    std::string_view resource = "memory";
    std::string holder = "the daemon";
    std::string_view setting = "memory";
    // Whether it is a count, and not bytes.
    bool is_count = false;
    // kRequest tells clients that waiting will not help.
    Scope scope = Scope::kLocalDaemon;

    // What is taken here is taken there too.
    Budget* parent = nullptr;
    // While it holds more than `large`, it leaves the top budget's last `kept_back` to others.
    std::size_t large = kUnlimited;
    std::size_t kept_back = 0;
    // What this budget is a part of, which its reservations keep alive.
    std::weak_ptr<void> owner;
  };

  // The daemon's memory.
  explicit Budget(std::size_t limit) : terms_{.limit = limit} {}
  explicit Budget(Terms terms) : terms_(std::move(terms)) {}

  // For what a request cannot do without. `purpose` completes "no memory for ...".
  Result<Reservation> reserve(std::size_t size, std::string_view purpose);
  // For what only adds speed. Half of the budget is kept from borrowers, so that they can never
  // crowd out a request.
  std::optional<Reservation> borrow(std::size_t size);
  // For what exists already, such as recovered outputs. It may pass the limit.
  Reservation charge(std::size_t size);

  std::size_t limit() const { return terms_.limit; }
  std::size_t borrowable() const;
  std::size_t used() const { return used_; }
  std::size_t peak() const { return peak_; }

 private:
  friend class Reservation;
  enum class Need : std::uint8_t { kSpeed, kRequest, kExisting };

  // Returns the budget that refused, or null.
  const Budget* take(std::size_t size, Need need, std::size_t kept_back = 0);
  Reservation reservation_of(std::size_t size);
  Failure refusal(std::size_t size, std::string_view purpose) const;

  const Terms terms_;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<std::size_t> peak_ = 0;
};

}  // namespace shuffled
