// Puts PEM texts into an OpenSSL context.
#pragma once

#include <string>

#include "common/error.h"

struct ssl_ctx_st;

namespace shuffled {

Status use_certificate(ssl_ctx_st* context, const std::string& text);
Status use_key(ssl_ctx_st* context, const std::string& text);
Status use_authority(ssl_ctx_st* context, const std::string& text);

// The reason for this thread's last failure in OpenSSL.
std::string take_tls_error();

}  // namespace shuffled
