// Whether another ordinary user could have put something at a path.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "common/error.h"

namespace shuffled {

bool is_us_or_root(uid_t uid);

// Fails if the path passes through a link that another user made.
Status check_links(const std::filesystem::path& path);

// Fails if a step of the path, or of a link on it, is in a directory that anyone may write to,
// unless that is sticky and the step is ours or root's.
Status check_not_plantable(const std::filesystem::path& path);

}  // namespace shuffled
