#include "daemon/base/budget.h"

#include <algorithm>

#include "common/text.h"

namespace shuffled {

Reservation::~Reservation() {
  for (Budget* budget = budget_.get(); budget != nullptr; budget = budget->terms_.parent) {
    budget->used_ -= size_;
  }
}

void Reservation::absorb(Reservation other) {
  if (other.size_ == 0) return;
  SHUFFLED_CHECK(size_ == 0 || budget_ == other.budget_);
  budget_ = std::move(other.budget_);
  size_ += std::exchange(other.size_, 0);
}

Result<Reservation> Budget::reserve(std::size_t size, std::string_view purpose) {
  if (const Budget* refuser = take(size, Need::kRequest)) return refuser->refusal(size, purpose);
  return reservation_of(size);
}

std::optional<Reservation> Budget::borrow(std::size_t size) {
  if (take(size, Need::kSpeed) != nullptr) return std::nullopt;
  return reservation_of(size);
}

Reservation Budget::charge(std::size_t size) {
  return take(size, Need::kExisting) == nullptr ? reservation_of(size) : Reservation();
}

std::size_t Budget::borrowable() const {
  const std::size_t own = limit() / 2 - std::min(limit() / 2, used());
  return terms_.parent == nullptr ? own : std::min(own, terms_.parent->borrowable());
}

const Budget* Budget::take(std::size_t size, Need need, std::size_t kept_back) {
  std::size_t ceiling = limit() - (terms_.parent == nullptr ? kept_back : 0);
  if (need != Need::kRequest) ceiling = need == Need::kSpeed ? limit() / 2 : kUnlimited;
  std::size_t used = used_;
  do {
    if (size > ceiling || used > ceiling - size) return this;
  } while (!used_.compare_exchange_weak(used, used + size));
  if (terms_.parent != nullptr) {
    if (used + size > terms_.large) kept_back = std::max(kept_back, terms_.kept_back);
    if (const Budget* refuser = terms_.parent->take(size, need, kept_back)) {
      used_ -= size;
      return refuser;
    }
  }
  std::size_t peak = peak_;
  while (peak < used + size && !peak_.compare_exchange_weak(peak, used + size)) {
  }
  return nullptr;
}

Reservation Budget::reservation_of(std::size_t size) {
  return {std::shared_ptr<Budget>(terms_.owner.lock(), this), size};
}

Failure Budget::refusal(std::size_t size, std::string_view purpose) const {
  const std::size_t used = used_;
  const bool would_fit = size <= limit() && used <= limit() - size;
  Failure failure =
      terms_.is_count
          ? fail(Code::kResourceExhausted, "no room for {}: {} may have {} {} (the '{}' setting)",
                 purpose, terms_.holder, limit(), terms_.resource, terms_.setting)
          : fail(Code::kResourceExhausted,
                 "no {} for {}: it needs {}, and {} of {}'s {} budget (the '{}' setting) is in "
                 "use{}",
                 terms_.resource, purpose, format_size(size), format_size(used), terms_.holder,
                 format_size(limit()), terms_.setting,
                 would_fit ? "; the rest is kept for apps and users that hold less" : "");
  failure.error().scope = terms_.scope;
  return failure;
}

}  // namespace shuffled
