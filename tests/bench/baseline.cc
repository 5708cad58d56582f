// What the machine does with no daemon in the way. Prints MB/s.
//
//   baseline tcp WRITE_SIZE      one loopback stream between two threads, from a buffer in cache
//   baseline memcpy SIZE         copies out of SIZE bytes of memory, into a buffer in cache
//   baseline write SIZE PATH     writes a new file of SIZE bytes into the page cache
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "common/posix.h"
#include "common/text.h"

namespace shuffled {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kDuration{1};

double rate_since(Clock::time_point started, std::uint64_t bytes) {
  return static_cast<double>(bytes) / 1e6 /
         std::chrono::duration<double>(Clock::now() - started).count();
}

// `step` returns the bytes that it moved.
double steady_rate(const std::function<std::size_t()>& step) {
  for (const auto warm = Clock::now() + std::chrono::milliseconds(200); Clock::now() < warm;) {
    step();
  }
  const Clock::time_point started = Clock::now();
  std::uint64_t bytes = 0;
  while (Clock::now() - started < kDuration) bytes += step();
  return rate_since(started, bytes);
}

double tcp_rate(std::size_t write_size) {
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  const Descriptor sender(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  SHUFFLED_CHECK(::bind(listener.get(), generic, size) == 0 && ::listen(listener.get(), 1) == 0 &&
                 ::getsockname(listener.get(), generic, &size) == 0 &&
                 ::connect(sender.get(), generic, size) == 0);
  const std::jthread receiver(
      [socket = Descriptor(::accept(listener.get(), nullptr, nullptr)), write_size] {
        std::vector<std::byte> buffer(write_size);
        while (::read(socket.get(), buffer.data(), buffer.size()) > 0) {
        }
      });
  const std::vector<std::byte> buffer(write_size, std::byte{1});
  const double rate = steady_rate([&] {
    SHUFFLED_CHECK(write_all(sender.get(), buffer));
    return buffer.size();
  });
  ::shutdown(sender.get(), SHUT_WR);
  return rate;
}

double memcpy_rate(std::size_t size) {
  const std::vector<std::byte> source(size, std::byte{1});
  std::vector<std::byte> buffer(std::min(size, 2 * kMiB));
  std::size_t offset = 0;
  return steady_rate([&] {
    if (offset + buffer.size() > size) offset = 0;
    std::memcpy(buffer.data(), &source[offset], buffer.size());
    // Keeps the compiler from dropping a copy that nobody reads.
    asm volatile("" : : "r"(buffer.data()) : "memory");
    offset += buffer.size();
    return buffer.size();
  });
}

double write_once(std::size_t size, const std::string& path) {
  const auto file = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
  SHUFFLED_CHECK(file);
  const std::vector<std::byte> buffer(kMiB, std::byte{1});
  const Clock::time_point started = Clock::now();
  std::size_t written = 0;
  for (; written < size; written += buffer.size()) SHUFFLED_CHECK(write_all(file->get(), buffer));
  const double rate = rate_since(started, written);
  ::unlink(path.c_str());
  return rate;
}

// In a virtual machine, pages that were just freed are several times faster to fill than others.
// The daemon, which is measured next, gets such pages, so this must too.
double write_rate(std::size_t size, const std::string& path) {
  write_once(size, path);
  return write_once(size, path);
}

}  // namespace
}  // namespace shuffled

int main(int count, char** arguments) {
  using namespace shuffled;
  const std::vector<std::string> words(arguments, arguments + count);
  SHUFFLED_CHECK(words.size() >= 3);
  const std::size_t size = parse_size(words[2]).value_or(0);
  SHUFFLED_CHECK(size > 0 && (words[1] == "tcp" || words[1] == "memcpy" ||
                              (words[1] == "write" && words.size() == 4)));
  std::cout << (words[1] == "tcp"      ? tcp_rate(size)
                : words[1] == "memcpy" ? memcpy_rate(size)
                                       : write_rate(size, words[3]))
            << '\n';
}
