#include "formats/warmup_requests.h"

#include "formats/model_files.h"
#include "formats/prediction_log.h"
#include "formats/tfrecord.h"

namespace grapnel {

StatusOr<std::string> FindWarmupFile(const std::string& folder, const ReadableFiles& readable) {
  std::string path = JoinPath(folder, "assets.extra/tf_serving_warmup_requests");
  if (!PathExists(path)) return "";
  GN_RETURN_IF_ERROR(readable.Resolve(path).status());
  return path;
}

StatusOr<std::vector<WarmupRequest>> ReadWarmupRequests(const std::string& folder) {
  GN_ASSIGN_OR_RETURN(const std::string graph_file, GraphFileOf(folder));
  GN_ASSIGN_OR_RETURN(const std::string path,
                      FindWarmupFile(folder, ReadableFiles::OfModel(graph_file)));
  std::vector<WarmupRequest> requests;
  if (path.empty()) return requests;
  GN_ASSIGN_OR_RETURN(MappedFile file, MappedFile::OpenRegular(path));
  if (file.bytes().empty()) return requests;
  const auto add = [&](int64_t index, const std::string& record) -> Status {
    GN_REQUIRE(index < kMaxWarmupRecords, "a model may have ", kMaxWarmupRecords,
               " warm-up records at most");
    GN_ASSIGN_OR_RETURN(const LoggedRequest logged, ParsePredictionLog(record));
    for (const std::string& signature : logged.signatures)
      requests.push_back({signature, logged.inputs, RecordName(path, index)});
    return OkStatus();
  };
  GN_RETURN_IF_ERROR(RecordFile::Open(path, std::move(file), add).status());
  return requests;
}

}  // namespace grapnel
