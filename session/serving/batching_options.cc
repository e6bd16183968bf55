#include "session/serving/batching_options.h"

#include <algorithm>
#include <functional>

#include "formats/messages.h"
#include "proto/serving.pb.h"

namespace grapnel {
namespace {

constexpr int64_t kMostRows = int64_t{1} << 31;
constexpr int64_t kMostMicros = 3'600'000'000;
constexpr int64_t kMostThreads = 1024;

StatusOr<BatchingOptions> OptionsOf(const proto::BatchingParameters& given) {
  BatchingOptions options;
  const auto read = [](const char* name, bool is_set, const google::protobuf::Int64Value& field,
                       int64_t least, int64_t most, auto& option) -> Status {
    if (!is_set) return OkStatus();
    GN_REQUIRE(field.value() >= least && field.value() <= most, name, " is ", field.value(),
               ", and must be from ", least, " to ", most);
    option = static_cast<std::remove_reference_t<decltype(option)>>(field.value());
    return OkStatus();
  };
  GN_RETURN_IF_ERROR(read("max_batch_size", given.has_max_batch_size(), given.max_batch_size(), 1,
                          kMostRows, options.max_batch_size));
  GN_RETURN_IF_ERROR(read("batch_timeout_micros", given.has_batch_timeout_micros(),
                          given.batch_timeout_micros(), 0, kMostMicros,
                          options.batch_timeout_micros));
  GN_RETURN_IF_ERROR(read("max_enqueued_batches", given.has_max_enqueued_batches(),
                          given.max_enqueued_batches(), 1, kMostRows,
                          options.max_enqueued_batches));
  GN_RETURN_IF_ERROR(read("num_batch_threads", given.has_num_batch_threads(),
                          given.num_batch_threads(), 1, kMostThreads, options.num_batch_threads));
  if (given.enable_large_batch_splitting().value()) {
    GN_RETURN_IF_ERROR(read("max_execution_batch_size", given.has_max_execution_batch_size(),
                            given.max_execution_batch_size(), 1, options.max_batch_size,
                            options.max_batch_size));
  }
  const auto& sizes = given.allowed_batch_sizes();
  GN_REQUIRE(
      sizes.empty() || (sizes[0] > 0 && *sizes.rbegin() == options.max_batch_size &&
                        std::ranges::adjacent_find(sizes, std::greater_equal()) == sizes.end()),
      "allowed_batch_sizes must be positive, increase, and end with the largest batch, ",
      options.max_batch_size);
  if (given.pad_variable_length_inputs()) {
    options.caveat =
        "pad_variable_length_inputs has no effect, since padding may change answers: only requests "
        "of one length are joined.";
  }
  return options;
}

}  // namespace

StatusOr<BatchingOptions> ReadBatchingParameters(const std::string& path) {
  proto::BatchingParameters parameters;
  GN_RETURN_IF_ERROR(ReadMessage(path, parameters));
  StatusOr<BatchingOptions> options = OptionsOf(parameters);
  GN_RETURN_IF_ERROR(WithContext(options.status(), path));
  return options;
}

std::string FormatBatchingParameters(const BatchingOptions& options) {
  const auto line = [](const char* name, int64_t value) {
    return Str(name, " { value: ", value, " }\n");
  };
  return line("max_batch_size", options.max_batch_size) +
         line("batch_timeout_micros", options.batch_timeout_micros) +
         line("max_enqueued_batches", options.max_enqueued_batches) +
         (options.num_batch_threads > 0 ? line("num_batch_threads", options.num_batch_threads)
                                        : "");
}

}  // namespace grapnel
