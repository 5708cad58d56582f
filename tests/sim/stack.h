// A stack of its own for a function, which can be left and come back to.
#pragma once

#include <csetjmp>
#include <functional>

#include "common/posix.h"

namespace shuffled::sim {

class Stack {
 public:
  explicit Stack(std::move_only_function<void()> body);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  // Runs the body until it leaves or ends.
  void enter();
  // Call it from the body.
  void leave();
  bool has_ended() const { return has_ended_; }

 private:
  void jump_in();
  static void begin();

  std::move_only_function<void()> body_;
  Mapping memory_;
  // Jumps, since swapcontext() makes a system call each time.
  std::jmp_buf inside_{};
  std::jmp_buf outside_{};
  // For ASan, which must be told of each switch.
  const void* outer_bottom_ = nullptr;
  std::size_t outer_size_ = 0;
  bool has_begun_ = false;
  bool has_ended_ = false;
};

}  // namespace shuffled::sim
