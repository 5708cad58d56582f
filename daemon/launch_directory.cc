#include "daemon/launch_directory.h"

#include <unistd.h>

#include <array>
#include <climits>

namespace shuffled {
namespace {

std::array<char, PATH_MAX> launched_in{};

// UCX reads ./ucx.conf as it is loaded, and that file can name modules and a log to overwrite. Only
// an entry of .preinit_array runs before a library's own start.
void leave(int /*count*/, char** /*words*/, char** /*environment*/) {
  if (::getcwd(launched_in.data(), launched_in.size()) == nullptr) launched_in[0] = '\0';
  if (::chdir("/") != 0) ::_exit(1);
}

[[gnu::section(".preinit_array"), gnu::used]] void (*const leave_first)(int, char**,
                                                                        char**) = leave;

}  // namespace

std::filesystem::path launch_directory() { return launched_in.data(); }

}  // namespace shuffled
