#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "common/error.h"

namespace shuffled::inventory {

// Runs a program with no arguments, and returns its standard output if it succeeds in time.
Result<std::string> run_script(const std::filesystem::path& path, std::chrono::seconds timeout);

}  // namespace shuffled::inventory
