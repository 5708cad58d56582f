// The files under page/, which the build compiles in.
#pragma once

#include <string_view>

namespace shuffled::monitor {

extern const std::string_view kPageHtml;
extern const std::string_view kPageCss;
extern const std::string_view kPageJs;

}  // namespace shuffled::monitor
