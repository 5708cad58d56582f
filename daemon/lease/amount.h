// Amounts of a resource, in integer units, so that fractions add up exactly.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/error.h"

namespace shuffled::lease {

using Amount = std::uint64_t;

// One device or permit. It divides by every number up to 16, by 64 and by a million.
inline constexpr Amount kWhole = 1'000'000ULL * 9 * 7 * 11 * 13;
inline constexpr Amount kMostPermits = 1'000'000;
inline constexpr Amount kUnlimited = UINT64_MAX;

// "2", "0.25" or "1/3". A fraction that the units cannot hold is rounded down, so that N of 1/N
// fit.
Result<Amount> parse_amount(std::string_view text);

std::string format_amount(Amount amount);

}  // namespace shuffled::lease
