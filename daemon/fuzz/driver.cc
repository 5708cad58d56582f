// Joins a target to libFuzzer.
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "daemon/base/log.h"
#include "daemon/fuzz/target.h"
#include "tests/support/testing.h"

extern "C" {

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
