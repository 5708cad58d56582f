// The file of keys that the daemons of a cluster share.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/error.h"

namespace shuffled {

// This user's, whether or not it exists.
std::filesystem::path default_key_file();
// Does nothing if there is one. The two directories above it must be this user's.
Status make_key_file(const std::filesystem::path& path);
// One key to a line. No error holds any of the file's text.
Result<std::vector<std::string>> read_key_file(const std::filesystem::path& path);

}  // namespace shuffled
