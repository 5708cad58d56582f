#pragma once

#include <functional>
#include <utility>

namespace shuffled {

// Tells a task that whoever asked for it has gone. It belongs to the task's loop.
class Cancellation {
 public:
  bool is_cancelled() const { return is_cancelled_; }
  void on_cancel(std::function<void()> handler) { handler_ = std::move(handler); }

  void cancel() {
    is_cancelled_ = true;
    if (handler_) handler_();
  }

 private:
  bool is_cancelled_ = false;
  std::function<void()> handler_;
};

}  // namespace shuffled
