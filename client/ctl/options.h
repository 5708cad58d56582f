// What the commands' options are built from.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <limits>
#include <span>
#include <string>

#include "client/ctl/commands.h"
#include "client/ctl/number_list.h"
#include "common/text.h"

namespace shuffled::ctl {

using Action = std::function<Status()>;

// An option that one of our own parsers reads, so that its error names the option.
template <typename Value, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, Value& value, Parse parse,
                        const std::string& type, const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    auto parsed = parse(text);
    if (!parsed) throw CLI::ValidationError(name, printable(parsed.error().message));
    value = std::move(*parsed);
  };
  return command.add_option_function<std::string>(name, store, help)->type_name(type);
}

template <typename Integer>
auto number(std::uint64_t least = 0, std::uint64_t most = std::numeric_limits<Integer>::max()) {
  return [=](std::string_view text) {
    return parse_number(text, least, most).transform([](std::uint64_t n) {
      return static_cast<Integer>(n);
    });
  };
}

inline Result<std::string> parse_text(const std::string& text) {
  if (!is_utf8(text)) return fail(Code::kInvalidArgument, "'{}' is not valid UTF-8", text);
  return text;
}

// Adds `lease` and `run`. Parsing either, from `words`, sets `chosen`.
void add_lease_commands(CLI::App& app, const Settings& settings, std::span<char*> words,
                        Action& chosen);

}  // namespace shuffled::ctl
