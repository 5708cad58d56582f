// Preloaded into a daemon, it makes a data directory DIR fail while the file DIR.fails exists, and
// hang while DIR.hangs does. While DIR.syncs exists, the files that are synced are listed in it.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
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

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

bool passes(int descriptor) { return passes(path_of(descriptor)); }

void note_sync(const std::string& path) {
  const std::size_t end = path.find("/segments");
  if (end == std::string::npos) return;
  const int list = ::open((path.substr(0, end) + ".syncs").c_str(), O_WRONLY | O_APPEND);
  if (list < 0) return;
  ::dprintf(list, "%s\n", path.c_str());
  ::close(list);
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

int fdatasync(int descriptor) {
  if (!passes(descriptor)) return -1;
  note_sync(path_of(descriptor));
  return real<decltype(fdatasync)>("fdatasync")(descriptor);
}

// A directory's lock is the first thing that a start touches.
int flock(int descriptor, int operation) noexcept {
  const std::filesystem::path directory = std::filesystem::path(path_of(descriptor)).parent_path();
  return passes(directory / "segments/") ? real<int(int, int)>("flock")(descriptor, operation) : -1;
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
