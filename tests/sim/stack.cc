#include "tests/sim/stack.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace shuffled::sim {
namespace {

constexpr std::size_t kStackBytes = 512 * kKiB;
constexpr bool kHasAsan = __has_feature(address_sanitizer);

Stack* entered = nullptr;

}  // namespace

Stack::Stack(std::move_only_function<void()> body)
    : body_(std::move(body)), memory_(Mapping::anonymous(kStackBytes).value()) {
  ASAN_UNPOISON_MEMORY_REGION(memory_.bytes().data(), kStackBytes);
  // So that an overflow is a crash.
  ::mprotect(memory_.bytes().data(), 4 * kKiB, PROT_NONE);
}

void Stack::enter() {
  entered = this;
  void* fake = nullptr;
  if constexpr (kHasAsan)
    __sanitizer_start_switch_fiber(&fake, memory_.bytes().data(), kStackBytes);
  if (_setjmp(outside_) == 0) jump_in();
  if constexpr (kHasAsan) __sanitizer_finish_switch_fiber(fake, nullptr, nullptr);
}

// It never returns, so ASan's marks on its frame would stay.
[[clang::no_sanitize("address")]] void Stack::jump_in() {
  if (std::exchange(has_begun_, true)) ::_longjmp(inside_, 1);
  ucontext_t start{};
  ::getcontext(&start);
  start.uc_stack = {.ss_sp = memory_.bytes().data(), .ss_size = kStackBytes};
  ::makecontext(&start, begin, 0);
  ::setcontext(&start);
}

void Stack::leave() {
  void* fake = nullptr;
  if constexpr (kHasAsan) {
    __sanitizer_start_switch_fiber(has_ended_ ? nullptr : &fake, outer_bottom_, outer_size_);
  }
  if (_setjmp(inside_) == 0) ::_longjmp(outside_, 1);
  if constexpr (kHasAsan) __sanitizer_finish_switch_fiber(fake, nullptr, nullptr);
}

void Stack::begin() {
  Stack& self = *entered;
  if constexpr (kHasAsan) {
    __sanitizer_finish_switch_fiber(nullptr, &self.outer_bottom_, &self.outer_size_);
  }
  std::exchange(self.body_, nullptr)();
  self.has_ended_ = true;
  self.leave();
}

}  // namespace shuffled::sim
