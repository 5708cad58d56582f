#pragma once

#include <string>
#include <vector>

namespace shuffled::ctl {

using Row = std::vector<std::string>;

// Aligns the columns. Cells are escaped, since they hold other users' text.
std::string format_table(std::vector<Row> rows);

}  // namespace shuffled::ctl
