// The cgroups that this process runs under, in version 1 or 2. `root` holds proc and sys.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace shuffled {

// The directories of its own and of all above them, any of which may have a limit.
std::vector<std::filesystem::path> cgroups_with(std::string_view controller,
                                                const std::filesystem::path& root);

// Nothing for a file that is absent, and for "max" and "-1", which mean that there is no limit.
std::optional<std::size_t> limit_in(const std::filesystem::path& file, std::size_t word = 0);

std::size_t memory_limit_of(const std::filesystem::path& cgroup);

// The memory that is page cache or could become so, on the machine and under every limit.
std::uint64_t page_cache_room(const std::filesystem::path& root = "/");

}  // namespace shuffled
