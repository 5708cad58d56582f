#pragma once

#include <filesystem>

namespace shuffled {

// The working directory that the daemon was started in, and has left. Relative paths on its command
// line start there.
std::filesystem::path launch_directory();

}  // namespace shuffled
