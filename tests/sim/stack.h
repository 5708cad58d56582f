// A stack of its own for a function, which can be left and come back to.
#pragma once

#include <ucontext.h>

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
  static void begin();

  std::move_only_function<void()> body_;
  Mapping memory_;
  ucontext_t inside_{};
  ucontext_t outside_{};
  // For ASan, which must be told of each switch.
  const void* outer_bottom_ = nullptr;
  std::size_t outer_size_ = 0;
  bool has_ended_ = false;
};

}  // namespace shuffled::sim
