// One handler for each RPC. The .proto files say what they do.
#pragma once

#include <memory>

#include "daemon/api/node.h"
#include "daemon/api/stream.h"
#include "daemon/loop/cancellation.h"
#include "shuffled/v1/node.pb.h"
#include "shuffled/v1/shuffle.pb.h"

namespace shuffled::calls {

Task<Status> publish(Node& node, std::shared_ptr<Stream> stream);
Task<Status> fetch(Node& node, std::shared_ptr<Stream> stream);
Task<Status> attach_app(Node& node, std::shared_ptr<Stream> stream);
Task<Status> open_window(Node& node, std::shared_ptr<Stream> stream);

struct Context {
  Node& node;
  Loop& loop;
  Caller caller;
  Cancellation& cancellation;
};

Task<Status> remove(Context context, const v1::RemoveRequest& request,
                    v1::RemoveResponse& response);
Task<Status> renew_app(Context context, const v1::RenewAppRequest& request,
                       v1::RenewAppResponse& response);
Task<Status> list_apps(Context context, const v1::ListAppsRequest& request,
                       v1::ListAppsResponse& response);
Task<Status> get_status(Context context, const v1::GetStatusRequest& request,
                        v1::GetStatusResponse& response);
Task<Status> list_peers(Context context, const v1::ListPeersRequest& request,
                        v1::ListPeersResponse& response);
Task<Status> set_draining(Context context, const v1::SetDrainingRequest& request,
                          v1::SetDrainingResponse& response);
Task<Status> diagnose(Context context, const v1::DiagnoseRequest& request,
                      v1::DiagnoseResponse& response);

inline Result<AppKey> key_of(const v1::App& app, const Caller& caller) {
  return AppKey::make(app.name(), app.secret(), caller.uid);
}

template <typename Request>
RetryFor retry_time_in(const Request& request) {
  return request.has_retry_for_ms() ? RetryFor(request.retry_for_ms()) : std::nullopt;
}

// Bounds what a location adds to an error or to a peer's request.
Result<Location> checked_location(const v1::Location& location);

}  // namespace shuffled::calls
