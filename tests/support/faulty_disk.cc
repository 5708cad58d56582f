// Preloaded into a daemon, it makes a data directory DIR fail while the file DIR.fails exists, and
// hang while DIR.hangs does.
#include <dlfcn.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>

namespace {

// False if the call should fail.
bool passes(const std::string& path) {
  const std::size_t end = path.find("/segments/");
  if (end == std::string::npos) return true;
  const std::string directory = path.substr(0, end);
  while (::access((directory + ".hangs").c_str(), F_OK) == 0) ::usleep(10'000);
  if (::access((directory + ".fails").c_str(), F_OK) != 0) return true;
  errno = EIO;
  return false;
}

bool passes(int descriptor) {
  std::error_code ignored;
  return passes(
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored));
}

template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  if (!passes(descriptor)) return -1;
  return real<decltype(pwrite)>("pwrite")(descriptor, bytes, size, offset);
}

int unlink(const char* path) noexcept {
  return passes(path) ? real<decltype(unlink)>("unlink")(path) : -1;
}

// Stands for the page faults that a first read would take.
void* mmap(void* at, size_t size, int protection, int flags, int descriptor, off_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (descriptor >= 0 && !passes(descriptor)) return reinterpret_cast<void*>(-1);
  return real<decltype(mmap)>("mmap")(at, size, protection, flags, descriptor, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
