// Preloaded into a daemon, it counts the bytes that pass through memcpy and memmove, and the
// registrations of memory with an RDMA device. They are the two 64-bit words of the file
// TALLY_FILE.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace {

struct Tally {
  std::atomic<std::uint64_t> copied_bytes;
  std::atomic<std::uint64_t> registrations;
};

Tally early;
Tally* tally = &early;

[[gnu::constructor]] void open_tally() {
  const char* path = std::getenv("TALLY_FILE");
  const int file = path == nullptr ? -1 : ::open(path, O_RDWR | O_CLOEXEC);
  void* shared = ::mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) std::abort();
  tally = static_cast<Tally*>(shared);
}

void* copy(void* to, const void* from, std::size_t size) {
  using Move = void*(void*, const void*, std::size_t);
  static Move* real = nullptr;
  if (real == nullptr) real = reinterpret_cast<Move*>(::dlsym(RTLD_NEXT, "memmove"));
  tally->copied_bytes += size;
  return real(to, from, size);
}

template <typename... Rest>
void* register_memory(const char* name, void* domain, Rest... rest) {
  ++tally->registrations;
  void* real = ::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), name);
  return reinterpret_cast<void* (*)(void*, Rest...)>(real)(domain, rest...);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void* memcpy(void* dest, const void* src, std::size_t n) { return copy(dest, src, n); }
void* memmove(void* dest, const void* src, std::size_t n) { return copy(dest, src, n); }
void* __memcpy_chk(void* to, const void* from, std::size_t size, std::size_t /*room*/) {
  return copy(to, from, size);
}
void* __memmove_chk(void* to, const void* from, std::size_t size, std::size_t /*room*/) {
  return copy(to, from, size);
}

void* ibv_reg_mr(void* domain, void* start, std::size_t size, int access) {
  return register_memory("ibv_reg_mr", domain, start, size, access);
}
void* ibv_reg_mr_iova2(void* domain, void* start, std::size_t size, std::uint64_t address,
                       unsigned access) {
  return register_memory("ibv_reg_mr_iova2", domain, start, size, address, access);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
