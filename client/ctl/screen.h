// A terminal that is redrawn in place, and is left as it was found.
#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string_view>

#include "common/posix.h"

namespace shuffled::ctl {

class Screen {
 public:
  // Make it before any thread is started, since it takes over signals. Standard output must be a
  // terminal.
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static std::size_t height();
  // What does not fit is cut off.
  static void draw(std::string_view text);
  // False if the user has asked to stop. A change of size ends it early.
  bool pause(std::chrono::milliseconds time) const;

 private:
  Descriptor signals_;
  // None unless the keyboard is read.
  std::optional<termios> before_;
};

}  // namespace shuffled::ctl
