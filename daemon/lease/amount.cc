#include "daemon/lease/amount.h"

#include <charconv>
#include <numeric>
#include <optional>

namespace shuffled::lease {
namespace {

using Wide = unsigned __int128;

// Bounds how many holders one device can have.
constexpr Amount kSmallest = kWhole / 1000;

std::optional<std::uint64_t> digits(std::string_view text) {
  std::uint64_t value = 0;
  const char* begin = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

struct Ratio {
  Wide numerator;
  Wide denominator;
};

std::optional<Ratio> parse_ratio(std::string_view text) {
  const std::size_t split = text.find_first_of("./");
  const auto left = split == 0 && text[0] == '.' ? 0 : digits(text.substr(0, split));
  if (!left) return std::nullopt;
  if (split == std::string_view::npos) return Ratio{*left, 1};
  const std::string_view rest = text.substr(split + 1);
  const auto right = digits(rest);
  if (!right) return std::nullopt;
  if (text[split] == '/') return *right == 0 ? std::nullopt : std::optional(Ratio{*left, *right});
  if (rest.size() > 19) return std::nullopt;
  Wide scale = 1;
  for (std::size_t place = 0; place < rest.size(); ++place) scale *= 10;
  return Ratio{(*left * scale) + *right, scale};
}

}  // namespace

Result<Amount> parse_amount(std::string_view text) {
  if (text.starts_with('-')) {
    return fail(Code::kInvalidArgument, "the amount '{:.40}' is negative", text);
  }
  const auto ratio = parse_ratio(text);
  if (!ratio) {
    return fail(Code::kInvalidArgument, "'{:.40}' is not an amount such as 2, 0.25 or 1/3", text);
  }
  if (ratio->numerator > kMostPermits * ratio->denominator) {
    return fail(Code::kInvalidArgument, "the amount '{:.40}' is over {}", text, kMostPermits);
  }
  const auto amount = static_cast<Amount>(ratio->numerator * kWhole / ratio->denominator);
  if (ratio->numerator > 0 && amount < kSmallest) {
    return fail(Code::kInvalidArgument, "the amount '{:.40}' is under 0.001", text);
  }
  if (amount > kWhole && amount % kWhole != 0) {
    return fail(Code::kInvalidArgument,
                "the amount '{:.40}' is over 1 and not whole; ask for its fraction separately",
                text);
  }
  return amount;
}

std::string format_amount(Amount amount) {
  if (amount == kUnlimited) return "unlimited";
  if (amount % kWhole == 0) return std::to_string(amount / kWhole);
  const Amount common = std::gcd(amount, kWhole);
  if (amount % (kWhole / 1'000'000) != 0 && kWhole / common <= 1000) {
    return std::format("{}/{}", amount / common, kWhole / common);
  }
  return std::format("{:.6g}", static_cast<double>(amount) / kWhole);
}

}  // namespace shuffled::lease
