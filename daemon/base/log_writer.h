// Keeps a log that is stuck or full from holding the daemon up.
#pragma once

#include <string_view>

namespace shuffled::log {

// Hands a line to the thread that writes to standard error. It returns once the line is out, unless
// that thread is behind. Lines that find no room are dropped, and counted in a later one.
void write_line(std::string_view line);

}  // namespace shuffled::log
