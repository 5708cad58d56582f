#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shuffled::ctl {

using Row = std::vector<std::string>;

// Aligns the columns. Cells are escaped, since they hold other users' text.
std::string format_table(std::vector<Row> rows);

// What cells hold.
std::string format_age(std::uint64_t total);
std::string user_name(std::uint32_t uid);

}  // namespace shuffled::ctl
