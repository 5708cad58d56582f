#include "client/ctl/table.h"

#include <pwd.h>

#include <algorithm>
#include <format>

#include "common/text.h"

namespace shuffled::ctl {

std::string format_table(std::vector<Row> rows) {
  // std::format pads by display width, so a cell's width is what it leaves unpadded.
  const auto width_of = [](const std::string& cell) {
    return 2 * cell.size() - std::format("{:{}}", cell, cell.size()).size();
  };
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : printable(row[column]);
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      text += std::format("{:{}}", row[column], widths[column] + 2);
    }
    text += row.back() + "\n";
  }
  return text;
}

std::string format_age(std::uint64_t total) {
  if (total < 60) return std::format("{}s", total);
  if (total < 3600) return std::format("{}min {}s", total / 60, total % 60);
  if (total < 86400) return std::format("{}h {}min", total / 3600, total / 60 % 60);
  return std::format("{}d {}h", total / 86400, total / 3600 % 24);
}

std::string user_name(std::uint32_t uid) {
  const passwd* user = ::getpwuid(uid);
  return user != nullptr ? user->pw_name : std::to_string(uid);
}

}  // namespace shuffled::ctl
