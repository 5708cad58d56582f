#include "daemon/store/guarded_copy.h"

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "common/error.h"

namespace shuffled {
namespace {

struct Guard {
  sigjmp_buf escape;
  Bytes source;
};

thread_local Guard* volatile active_guard = nullptr;

void on_bus_error(int number, siginfo_t* info, void* context) {
  Guard* guard = active_guard;
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  if (guard != nullptr && address >= guard->source.data() &&
      address < guard->source.data() + guard->source.size()) {
    // Restored here, because having sigsetjmp save it would cost a system call for every copy.
    ::pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(guard->escape, 1);
  }
  // Any other fault is a bug, and should leave a core dump.
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void install_copy_guard() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  SHUFFLED_CHECK(::sigaction(SIGBUS, &action, nullptr) == 0);
}

bool guarded_copy(void* to, Bytes from) {
  Guard guard;
  guard.source = from;
  if (sigsetjmp(guard.escape, 0) != 0) {
    active_guard = nullptr;
    return false;
  }
  active_guard = &guard;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, from.data(), from.size());
  std::atomic_signal_fence(std::memory_order_seq_cst);
  active_guard = nullptr;
  return true;
}

}  // namespace shuffled
