#include "common/text.h"

#include "common/checksum.h"
#include "tests/support/testing.h"

namespace shuffled::testing {

using namespace std::chrono_literals;

TEST_CASE("sizes are read as people write them") {
  CHECK(must(parse_size("4096")) == 4096);
  for (const char* text : {"4g", "4G", "4GiB", "4 gib", "4Gi", " 4096m "}) {
    CHECK(must(parse_size(text)) == 4 * kGiB);
  }
  CHECK(must(parse_size("512 MB")) == 512'000'000);
  CHECK(must(parse_size("1.5k")) == 1536);
  for (const char* text :
       {"", "g", "-1g", "4x", "1,5g", "1.5", "1e3", "nan", "99999999t", "4g 2"}) {
    check_error(error_of(parse_size(text)), Code::kInvalidArgument,
                std::format("'{}' is not a size", text));
  }
}

TEST_CASE("durations are read as people write them") {
  CHECK(must(parse_duration("30")) == 30s);
  CHECK(must(parse_duration("0.25")) == 250ms);
  CHECK(must(parse_duration("30 min")) == 30min);
  CHECK(must(parse_duration("7d")) == 168h);
  CHECK(must(parse_duration("1h30m")) == 90min);
  CHECK(must(parse_duration(" 1 Hour 0.5 MIN 250ms ")) == 3630250ms);
  for (const char* text :
       {"1h30", "30 1h", "1h-5m", "h30m", "", "soon", "-1s", "5 fortnights", "9999999d"}) {
    CHECK_FALSE(parse_duration(text));
  }
}

TEST_CASE("exact forms read back to the same value") {
  for (const std::uint64_t size : {0UL, 1UL, 1536UL, 512'000'000UL, 3 * kGiB}) {
    CHECK(must(parse_size(format_exact_size(size))) == size);
  }
  for (const auto time : {0ms, 1500ms, 90'000ms, 86'400'000ms}) {
    CHECK(must(parse_duration(format_duration(time))) == time);
  }
  CHECK(format_size(1536 * kMiB) == "1.5 GiB");
}

TEST_CASE("a user's text cannot drive a terminal or forge a line") {
  CHECK(printable("naïve 数据 <b>") == "naïve 数据 <b>");
  CHECK(printable("a\nb\x1b[2J") == R"(a\x0ab\x1b[2J)");
  CHECK(printable("\xc2\x9b") == R"(\xc2\x9b)");
  CHECK(printable("cut \xe6\x95") == R"(cut \xe6\x95)");
  CHECK(printable("\xe6\x95z\xed\xa0\x80\xc0\xaf") == R"(\xe6\x95z\xed\xa0\x80\xc0\xaf)");
  CHECK(is_utf8("tab\t数"));
  for (const char* text : {"\xff", "\xc0\x80", "\xed\xa0\x80"}) CHECK_FALSE(is_utf8(text));
}

TEST_CASE("the checksum is CRC32C, and can be continued") {
  CHECK(checksum_of(bytes_of("123456789")) == 0xe3069283);
  CHECK(checksum_of(bytes_of("6789"), checksum_of(bytes_of("12345"))) == 0xe3069283);
}

}  // namespace shuffled::testing
