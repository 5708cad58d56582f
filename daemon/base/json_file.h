#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/error.h"

namespace shuffled {

using Json = nlohmann::ordered_json;

// Reads JSON as people write it: with a byte-order mark, CRLF, or comments. A key that is given
// twice is refused, since one of its values would be lost without a word.
Result<Json> read_json_file(const std::filesystem::path& path);

}  // namespace shuffled
