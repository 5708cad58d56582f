#include "client/ctl/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <ranges>

namespace shuffled::ctl {
namespace {

winsize size() {
  winsize window{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  return window.ws_row > 0 && window.ws_col > 0 ? window : winsize{24, 80};
}

}  // namespace

Screen::Screen() {
  sigset_t signals{};
  ::sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH}) {
    ::sigaddset(&signals, number);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signals_ = Descriptor(::signalfd(-1, &signals, SFD_CLOEXEC));
  if (termios mode{}; ::tcgetattr(STDIN_FILENO, &mode) == 0) {
    before_ = mode;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    // Suspended, it would leave the shell on this screen.
    mode.c_cc[VSUSP] = _POSIX_VDISABLE;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  // The other screen, with no cursor.
  std::cout << "\x1b[?1049h\x1b[?25l" << std::flush;
}

Screen::~Screen() {
  std::cout << "\x1b[?25h\x1b[?1049l" << std::flush;
  if (before_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*before_);
}

std::size_t Screen::height() { return size().ws_row; }

void Screen::draw(std::string_view text) {
  const winsize window = size();
  std::string frame = "\x1b[H";
  for (const auto line : std::views::split(text, '\n') | std::views::take(window.ws_row - 1)) {
    frame += std::format("{:.{}}\x1b[K\n", std::string_view(line), window.ws_col - 1);
  }
  std::cout << frame << "\x1b[J" << std::flush;
}

bool Screen::pause(std::chrono::milliseconds time) const {
  std::array watched{pollfd{signals_.get(), POLLIN}, pollfd{before_ ? STDIN_FILENO : -1, POLLIN}};
  if (::poll(watched.data(), watched.size(), static_cast<int>(time.count())) <= 0) return true;
  if (watched[0].revents != 0) {
    signalfd_siginfo signal{};
    return ::read(signals_.get(), &signal, sizeof signal) > 0 && signal.ssi_signo == SIGWINCH;
  }
  char key = 0;
  return ::read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

}  // namespace shuffled::ctl
