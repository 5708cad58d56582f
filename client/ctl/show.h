#pragma once

#include <iostream>
#include <string>

#include "client/ctl/commands.h"
#include "client/ctl/json_output.h"

namespace shuffled::ctl {

// Prints a response as JSON or for people, as the settings ask.
template <typename Response>
Status show(const Settings& settings, const Result<Response>& response,
            std::string (*for_people)(const Response&)) {
  SHUFFLED_TRY(response);
  std::cout << (settings.json ? json_text(*response) : for_people(*response));
  return {};
}

}  // namespace shuffled::ctl
