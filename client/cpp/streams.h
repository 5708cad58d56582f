// The implementations of Publisher, Fetcher and Attachment.
#pragma once

#include <memory>

#include "client/cpp/connector.h"

namespace shuffled::client {

Result<std::unique_ptr<Publisher>> start_publish(std::shared_ptr<Connector> connector,
                                                 v1::PublishRequest::Begin begin);
Result<std::unique_ptr<Fetcher>> start_fetch(std::shared_ptr<Connector> connector,
                                             FetchRequest request);
Result<std::unique_ptr<Fetcher>> start_fetch_of_any_length(std::shared_ptr<Connector> connector,
                                                           FetchRequest request);
Result<std::unique_ptr<Attachment>> start_attachment(std::shared_ptr<Connector> connector,
                                                     v1::AttachAppRequest request);

}  // namespace shuffled::client
