// Joins a target to libFuzzer, and gives it the coverage that GCC reports.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "daemon/base/log.h"
#include "daemon/fuzz/target.h"
#include "tests/support/testing.h"

namespace {

// libFuzzer no longer reads GCC's kind of trace, but it does read this section.
[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] std::array<std::uint8_t, 1 << 16> hits;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

void __wrap___sanitizer_cov_trace_pc() {
  const auto place = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0));
  ++hits[(place ^ (place >> 16)) % hits.size()];
}
void __sanitizer_cov_trace_cmpf(float /*left*/, float /*right*/) {}
void __sanitizer_cov_trace_cmpd(double /*left*/, double /*right*/) {}

int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  shuffled::log::set_level(shuffled::log::Level::kError);
  const char* corpus = std::getenv("SHUFFLED_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : shuffled::fuzz::seeds()) {
    shuffled::testing::write_file(std::filesystem::path(corpus) / std::to_string(++number), seed);
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shuffled::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
