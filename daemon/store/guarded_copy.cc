#include "daemon/store/guarded_copy.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "common/error.h"

namespace shuffled {
namespace {

struct Guard {
  sigjmp_buf escape;
  std::span<const MappedCopy> copies;
  // It is read after the jump, so it must not live in a register.
  volatile std::size_t done = 0;

  bool covers(const std::byte* address) const {
    const Bytes source = copies[done].from;
    return address >= source.data() && address < source.data() + source.size();
  }
};

thread_local Guard* volatile active_guard = nullptr;

void on_bus_error(int number, siginfo_t* info, void* context) {
  Guard* guard = active_guard;
  if (guard != nullptr && guard->covers(static_cast<const std::byte*>(info->si_addr))) {
    // Restored here, because having sigsetjmp save it would cost a system call for every copy.
    ::pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(guard->escape, 1);
  }
  // Any other fault is a bug, and should leave a core dump.
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// Beyond the first page, the processor's own prefetcher has caught up.
void prefetch(Bytes bytes) {
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t at = kCacheLine; at < std::min(bytes.size(), 4 * kKiB); at += kCacheLine) {
    __builtin_prefetch(&bytes[at]);
  }
}

// Each step starts the loads that a later one needs: the page table entries of all, and then whole
// sources, a little ahead of the copy.
void copy_all(Guard& guard) {
  constexpr std::size_t kCopiesAhead = 2;
  const std::span<const MappedCopy> copies = guard.copies;
  for (const MappedCopy& copy : copies) {
    if (copy.from.empty()) continue;
    __builtin_prefetch(&copy.from.front());
    __builtin_prefetch(&copy.from.back());
  }
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (i + kCopiesAhead < copies.size()) prefetch(copies[i + kCopiesAhead].from);
    guard.done = i;
    next_step_waits_on(copies[i].disk);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!copies[i].from.empty()) {
      std::memcpy(copies[i].to, copies[i].from.data(), copies[i].from.size());
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
}

}  // namespace

void install_copy_guard() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  SHUFFLED_CHECK(::sigaction(SIGBUS, &action, nullptr) == 0);
}

std::size_t guarded_copies(std::span<const MappedCopy> copies) {
  if (copies.empty()) return 0;
  Guard guard;
  guard.copies = copies;
  if (sigsetjmp(guard.escape, 0) == 0) {
    active_guard = &guard;
    copy_all(guard);
    guard.done = guard.copies.size();
  }
  active_guard = nullptr;
  return guard.done;
}

}  // namespace shuffled
