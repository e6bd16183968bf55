#include "grappler/request_source.h"

#include <algorithm>

#include "formats/example.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/prediction_log.h"
#include "formats/sniff.h"
#include "formats/tfrecord.h"
#include "grappler/step_names.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;
using Tensors = std::map<std::string, Tensor>;

class NpzFiles final : public RequestSource {
 public:
  explicit NpzFiles(Names paths) : paths_(std::move(paths)) {}

  int64_t size() const override { return std::ssize(paths_); }
  StatusOr<StoredRequest> Read(int64_t index) const override {
    GN_ASSIGN_OR_RETURN(Tensors arrays, ReadNpz(paths_[index]));
    return StoredRequest{std::move(arrays)};
  }
  std::string Name(int64_t index) const override { return paths_[index]; }

 private:
  const Names paths_;
};

class NpzRows final : public RequestSource {
 public:
  NpzRows(std::string path, Tensors arrays, int64_t rows, int64_t batch)
      : path_(std::move(path)), arrays_(std::move(arrays)), rows_(rows), batch_(batch) {}

  int64_t size() const override { return rows_ / batch_; }
  StatusOr<StoredRequest> Read(int64_t index) const override {
    StoredRequest request{arrays_};
    for (auto& [name, array] : request.tensors) {
      if (array.rank() == 0) continue;
      GN_ASSIGN_OR_RETURN(array, array.Rows(index * batch_, (index + 1) * batch_).Clone());
    }
    return request;
  }
  std::string Name(int64_t index) const override {
    return Str(path_, ", rows [", index * batch_, ":", (index + 1) * batch_, "]");
  }

 private:
  const std::string path_;
  const Tensors arrays_;
  const int64_t rows_;
  const int64_t batch_;
};

class ExampleRecords final : public RequestSource {
 public:
  ExampleRecords(std::unique_ptr<RecordFile> file, int64_t batch)
      : file_(std::move(file)), batch_(batch) {}

  int64_t size() const override { return file_->size() / batch_; }
  StatusOr<StoredRequest> Read(int64_t index) const override {
    StoredRequest request;
    for (int64_t row = 0; row < batch_; ++row) {
      GN_ASSIGN_OR_RETURN(request.examples.emplace_back(), file_->Read(index * batch_ + row));
    }
    return request;
  }
  std::string Name(int64_t index) const override {
    return Str(file_->Name(index * batch_), batch_ > 1 ? Str(" to ", (index + 1) * batch_) : "");
  }

 private:
  const std::unique_ptr<RecordFile> file_;
  const int64_t batch_;
};

class LogRecords final : public RequestSource {
 public:
  LogRecords(std::unique_ptr<RecordFile> file, std::vector<int64_t> records)
      : file_(std::move(file)), records_(std::move(records)) {}

  int64_t size() const override { return std::ssize(records_); }
  StatusOr<StoredRequest> Read(int64_t index) const override {
    GN_ASSIGN_OR_RETURN(const std::string record, file_->Read(records_[index]));
    StatusOr<LoggedRequest> logged = ParsePredictionLog(record);
    GN_RETURN_IF_ERROR(WithContext(logged.status(), Name(index)));
    return StoredRequest{std::move(logged->inputs)};
  }
  std::string Name(int64_t index) const override { return file_->Name(records_[index]); }

 private:
  const std::unique_ptr<RecordFile> file_;
  const std::vector<int64_t> records_;
};

Status CheckHasNoBatch(const std::string& path, const SourceOptions& options) {
  GN_REQUIRE(options.batch == 0, path, ": these requests run at their own shapes; `batch` joins ",
             "tf.Examples, or cuts one .npz file into requests");
  return OkStatus();
}

StatusOr<Names> NotesOnBatches(const std::string& path, int64_t count, const char* things,
                               int64_t batch) {
  GN_REQUIRE(count >= batch, path, ": its ", count, " ", things, " do not fill a `batch` of ",
             batch);
  if (count % batch == 0) return Names();
  return Names{Str("The last ", count % batch, " of its ", count, " ", things,
                   " do not fill a batch, and are left out.")};
}

StatusOr<OpenedSource> OpenFolder(const std::string& path, const SourceOptions& options) {
  GN_ASSIGN_OR_RETURN(Names files, ListNpzFiles(path));
  GN_REQUIRE(!files.empty(), path, ": the folder holds no .npz file; a TFRecord file is given by ",
             "its own path");
  GN_RETURN_IF_ERROR(CheckHasNoBatch(path, options));
  return OpenedSource{std::make_shared<NpzFiles>(std::move(files))};
}

StatusOr<OpenedSource> OpenNpz(const std::string& path, int64_t batch) {
  if (batch == 0) return OpenedSource{std::make_shared<NpzFiles>(Names{path})};
  GN_ASSIGN_OR_RETURN(Tensors arrays, ReadNpz(path));
  int64_t rows = -1;
  for (const auto& [name, array] : arrays) {
    if (array.rank() == 0) continue;
    GN_REQUIRE(rows < 0 || array.dim(0) == rows, path, ": `batch` cuts the arrays along their ",
               "first dimension, but '", name, "' has ", array.dim(0), " rows and another ", rows);
    rows = array.dim(0);
  }
  rows = std::max<int64_t>(rows, 0);
  GN_ASSIGN_OR_RETURN(Names notes, NotesOnBatches(path, rows, "rows", batch));
  return OpenedSource{std::make_shared<NpzRows>(path, std::move(arrays), rows, batch), "",
                      std::move(notes)};
}

// Checks each record, and sorts logged requests by their signature.
class RecordSurvey {
 public:
  explicit RecordSurvey(const SourceOptions& options)
      : options_(options), wanted_(options.signatures) {}

  Status Add(int64_t index, const std::string& record) {
    GN_REQUIRE(index < options_.max_records, "there may be ", options_.max_records,
               " records at most");
    if (index == 0) has_logs_ = IsPredictionLog(record);
    if (!has_logs_) {
      GN_REQUIRE(!IsPredictionLog(record) && ReadFeatures(record, ExamplePart::kFeatures).ok() &&
                     ReadFeatures(record, ExamplePart::kFeatureLists).ok(),
                 index == 0 ? "is neither a tf.Example nor a PredictionLog"
                            : "is not a tf.Example, as the first is");
      return OkStatus();
    }
    GN_ASSIGN_OR_RETURN(const LoggedRequest logged, ParsePredictionLog(record));
    if (index == 0) first_signature_ = logged.signatures[0];
    if (wanted_.empty()) wanted_ = {first_signature_};
    for (const std::string& signature : logged.signatures) {
      if (std::ranges::count(wanted_, signature)) records_[signature].push_back(index);
    }
    return OkStatus();
  }

  StatusOr<OpenedSource> Finish(const std::string& path, std::unique_ptr<RecordFile> file) {
    const int64_t count = file->size();
    if (!has_logs_) {
      const int64_t batch = std::max<int64_t>(options_.batch, 1);
      GN_ASSIGN_OR_RETURN(Names notes, NotesOnBatches(path, count, "records", batch));
      return OpenedSource{std::make_shared<ExampleRecords>(std::move(file), batch), "",
                          std::move(notes)};
    }
    GN_RETURN_IF_ERROR(CheckHasNoBatch(path, options_));
    for (const std::string& signature : wanted_) {
      std::vector<int64_t>& records = records_[signature];
      if (records.empty()) continue;
      Names notes;
      if (const int64_t others = count - std::ssize(records); others > 0)
        notes.push_back(Str("Records for other signatures are left out: ", others, "."));
      return OpenedSource{std::make_shared<LogRecords>(std::move(file), std::move(records)),
                          signature, std::move(notes)};
    }
    return InvalidArgument(path, ": no request is for the signature ", ListNames(wanted_),
                           "; the first is for '", first_signature_, "', and `signature` chooses");
  }

 private:
  const SourceOptions& options_;
  Names wanted_;
  bool has_logs_ = false;
  std::string first_signature_;
  std::map<std::string, std::vector<int64_t>> records_;
};

}  // namespace

StatusOr<OpenedSource> OpenRequests(const std::string& path, const SourceOptions& options) {
  if (IsFolder(path)) return OpenFolder(path, options);
  // Requests are read more than once, which a pipe's cannot be.
  GN_ASSIGN_OR_RETURN(MappedFile file, MappedFile::OpenRegular(path));
  GN_RETURN_IF_ERROR(WithContext(CheckHasContent(file.bytes()), path));
  if (!LooksLikeRecords(file.bytes())) {
    if (LooksLikeNpz(file.bytes())) return OpenNpz(path, options.batch);
    GN_REQUIRE(!LooksLikeNpy(file.bytes()), path, ": is one array, without its input's name; feed ",
               "it with `inputs=...`, or save it with numpy.savez(FILE, NAME=array)");
    return InvalidArgument(path, ": is neither an .npz file nor a TFRecord file, or is damaged at ",
                           "record 1");
  }
  RecordSurvey survey(options);
  GN_ASSIGN_OR_RETURN(
      std::unique_ptr<RecordFile> records,
      RecordFile::Open(path, std::move(file), std::bind_front(&RecordSurvey::Add, &survey)));
  return survey.Finish(path, std::move(records));
}

}  // namespace grapnel
