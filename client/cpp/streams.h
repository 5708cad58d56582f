// The implementations of Publisher and Fetcher.
#pragma once

#include <memory>

#include "client/cpp/connector.h"

namespace shuffled::client {

Result<std::unique_ptr<Publisher>> start_publish(std::shared_ptr<Connector> connector,
                                                 v1::PublishRequest::Begin begin);
Result<std::unique_ptr<Fetcher>> start_fetch(std::shared_ptr<Connector> connector,
                                             FetchRequest request);

}  // namespace shuffled::client
