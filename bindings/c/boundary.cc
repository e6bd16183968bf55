// Statuses, buffers and cancellations.
#include "bindings/c/boundary.h"

#include "base/printable.h"
#include "formats/messages.h"
#include "proto/config.pb.h"

struct grapnel_status {
  grapnel_code code;
  std::string message;
};

namespace grapnel::c {
namespace {

// Reporting that memory is short must not take any.
grapnel_status out_of_memory{GRAPNEL_RESOURCE_EXHAUSTED, "out of memory"};

Status Catch(absl::FunctionRef<Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return Internal("unexpected exception: ", error.what());
  } catch (...) {
    return Internal("unexpected exception");
  }
}

}  // namespace

grapnel_status* Guard(absl::FunctionRef<Status()> work) noexcept {
  try {
    const Status status = Catch(work);
    if (status.ok()) return nullptr;
    return new grapnel_status{static_cast<grapnel_code>(status.code()),
                              MessageOf(status).ToString()};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

StatusOr<absl::string_view> BytesAt(const void* data, size_t size) {
  GN_REQUIRE(data || size == 0, "the data is NULL, but its size is ", size);
  return data ? absl::string_view(static_cast<const char*>(data), size) : "";
}

StatusOr<std::optional<proto::ConfigProto>> ConfigAt(const void* data, size_t size) {
  GN_ASSIGN_OR_RETURN(const absl::string_view bytes, BytesAt(data, size));
  std::optional<proto::ConfigProto> config;
  if (!data) return config;
  const Status status = ParseMessage(bytes, config.emplace());
  GN_REQUIRE(status.ok(), "not a ConfigProto: ", status.message());
  return config;
}

const Cancellation& TokenOf(const grapnel_cancellation* cancellation) {
  static const Cancellation kNever;
  return cancellation ? cancellation->token : kNever;
}

}  // namespace grapnel::c

grapnel_code grapnel_status_code(const grapnel_status* status) {
  return status ? status->code : GRAPNEL_OK;
}

const char* grapnel_status_message(const grapnel_status* status) {
  return status ? status->message.c_str() : "";
}

void grapnel_status_free(grapnel_status* status) {
  if (status != &grapnel::c::out_of_memory) delete status;
}

const char* grapnel_buffer_data(const grapnel_buffer* buffer) { return buffer->bytes.c_str(); }
size_t grapnel_buffer_size(const grapnel_buffer* buffer) { return buffer->bytes.size(); }
void grapnel_buffer_free(grapnel_buffer* buffer) { delete buffer; }

grapnel_status* grapnel_cancellation_new(double timeout_seconds, grapnel_cancellation** out) {
  return grapnel::c::Guard([&]() -> grapnel::Status {
    GN_REQUIRE_POINTER(out);
    *out = nullptr;
    *out = new grapnel_cancellation{grapnel::Cancellation(timeout_seconds)};
    return grapnel::OkStatus();
  });
}

void grapnel_cancellation_cancel(grapnel_cancellation* cancellation) {
  if (cancellation) cancellation->token.Cancel();
}

void grapnel_cancellation_free(grapnel_cancellation* cancellation) { delete cancellation; }
