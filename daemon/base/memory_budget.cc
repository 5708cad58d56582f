#include "daemon/base/memory_budget.h"

#include <limits>

#include "common/text.h"

namespace shuffled {

Reservation::~Reservation() {
  if (size_ > 0) budget_->used_ -= size_;
}

void Reservation::absorb(Reservation other) {
  if (other.size_ == 0) return;
  budget_ = other.budget_;
  size_ += std::exchange(other.size_, 0);
}

Result<Reservation> MemoryBudget::reserve(std::size_t size, std::string_view purpose) {
  if (auto reservation = take(size, limit_)) return std::move(*reservation);
  return fail(Code::kResourceExhausted,
              "no memory for {}: it needs {}, and {} of the daemon's {} budget (the 'memory' "
              "setting) is in use",
              purpose, format_size(size), format_size(used_), format_size(limit_));
}

std::optional<Reservation> MemoryBudget::borrow(std::size_t size) { return take(size, limit_ / 2); }

Reservation MemoryBudget::charge(std::size_t size) {
  return take(size, std::numeric_limits<std::size_t>::max()).value_or(Reservation());
}

std::optional<Reservation> MemoryBudget::take(std::size_t size, std::size_t ceiling) {
  std::size_t used = used_;
  do {
    if (size > ceiling || used > ceiling - size) return std::nullopt;
  } while (!used_.compare_exchange_weak(used, used + size));
  std::size_t peak = peak_;
  while (peak < used + size && !peak_.compare_exchange_weak(peak, used + size)) {
  }
  return Reservation(*this, size);
}

}  // namespace shuffled
