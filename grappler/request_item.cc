#include "grappler/request_item.h"

#include <algorithm>

#include "formats/npy.h"
#include "formats/tfrecord.h"
#include "formats/warmup_requests.h"
#include "grappler/request_features.h"
#include "grappler/request_inputs.h"
#include "grappler/request_set.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

// The values of `all`, with those of `own` in place of the ones of the same name.
std::vector<Tensor> Overlay(const Feeds& all, const Feeds& own) {
  std::vector<Tensor> values;
  for (const Feed& feed : all) {
    const auto found = std::ranges::find(own, feed.name, &Feed::name);
    values.push_back(found == own.end() ? feed.value : found->value);
  }
  return values;
}

class StoredRequestSet final : public RequestSet {
 public:
  // `fitted` is a generated input whose shape was chosen to suit the first request, if any.
  StoredRequestSet(std::shared_ptr<const RequestSource> source, RequestLayout layout, Feeds first,
                   std::string fitted)
      : source_(std::move(source)),
        layout_(std::move(layout)),
        first_(std::move(first)),
        fitted_(std::move(fitted)) {}

  int64_t size() const override { return source_->size(); }
  std::string Name(int64_t index) const override { return source_->Name(index); }

  StatusOr<std::vector<Tensor>> Values(int64_t index) const override {
    if (index == 0) return Overlay(first_, {});
    GN_ASSIGN_OR_RETURN(const StoredRequest stored, source_->Read(index));
    const StatusOr<Feeds> own = layout_.FeedsOf(stored);
    GN_RETURN_IF_ERROR(WithContext(own.status(), Name(index)));
    std::vector<Tensor> values = Overlay(first_, *own);
    for (size_t i = 0; !fitted_.empty() && i < values.size(); ++i) {
      GN_REQUIRE(values[i].shape() == first_[i].value.shape(), Name(index),
                 ": has other shapes than the first request, which the input '", fitted_,
                 "' was generated for; put that input in the requests, or fix it with `inputs` or ",
                 "`shapes`");
    }
    return values;
  }

 private:
  const std::shared_ptr<const RequestSource> source_;
  const RequestLayout layout_;
  const Feeds first_;
  const std::string fitted_;
};

class SharedRequestSet final : public RequestSet {
 public:
  SharedRequestSet(const GrapplerItem& from, Names names, Feeds to)
      : requests_(from.requests), from_(from.feeds), names_(std::move(names)), to_(std::move(to)) {}

  int64_t size() const override { return requests_->size(); }
  std::string Name(int64_t index) const override { return requests_->Name(index); }

  StatusOr<std::vector<Tensor>> Values(int64_t index) const override {
    GN_ASSIGN_OR_RETURN(const std::vector<Tensor> values, requests_->Values(index));
    Feeds own;
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::ranges::count(names_, from_[i].name)) own.push_back({from_[i].name, values[i]});
    }
    return Overlay(to_, own);
  }

 private:
  const std::shared_ptr<const RequestSet> requests_;
  const Feeds from_;
  const Names names_;
  const Feeds to_;
};

// Those that logged requests may choose among, the usual one first.
Names SignaturesToChoose(const Model& model, const ItemRequest& request) {
  if (model.signatures.empty()) return {};
  Names names = {SignatureNameOf(model, request)};
  if (!request.signature.empty()) return names;
  for (const auto& [name, signature] : model.signatures) {
    if (name != names[0]) names.push_back(name);
  }
  return names;
}

std::string FittedInput(const Model& model, const ItemRequest& request, const BuiltItem& built) {
  for (const Feed& feed : built.item.feeds) {
    if (feed.value.rank() == 0 || !std::ranges::count(built.generated_feeds, feed.name)) continue;
    const StatusOr<FedInput> input = FindFedInput(model, request, feed.name);
    if (input.ok() && !input->shape.is_known()) return input->key;
  }
  return "";
}

// Without what the requests have answered, and with the first one's feeds.
ItemRequest WithFeeds(const Model& model, ItemRequest request, const Feeds& feeds) {
  const ItemRequest given = request;
  std::erase_if(request.shapes, [&](const ShapeRequest& shape) {
    const StatusOr<FedInput> input = FindFedInput(model, given, shape.name);
    return input.ok() && std::ranges::count(feeds, input->name, &Feed::name);
  });
  request.batch = 0;
  request.inputs.insert(request.inputs.end(), feeds.begin(), feeds.end());
  return request;
}

StatusOr<BuiltItem> Build(const Model& model, ItemRequest request, const std::string& path,
                          const SourceOptions& options, RequestOrigin& origin) {
  GN_ASSIGN_OR_RETURN(OpenedSource opened, OpenRequests(path, options));
  const RequestSource& source = *opened.source;
  Names& notes = opened.notes;
  if (model.signatures.contains(opened.signature) &&
      opened.signature != SignatureNameOf(model, request)) {
    request.signature = opened.signature;
    notes.push_back(Str("The signature is '", request.signature, "', which the requests name."));
  }
  GN_ASSIGN_OR_RETURN(const BuiltItem unfed, BuildItem(model, {.inputs = request.inputs,
                                                               .fetches = request.fetches,
                                                               .signature = request.signature,
                                                               .generate_values = false}));
  GN_ASSIGN_OR_RETURN(const StoredRequest first, source.Read(0));
  StatusOr<RequestLayout> layout = RequestLayout::Of(model, request, unfed.item, first);
  const StatusOr<Feeds> feeds = layout.ok() ? layout->FeedsOf(first) : layout.status();
  GN_RETURN_IF_ERROR(WithContext(feeds.status(), source.Name(0)));

  GN_ASSIGN_OR_RETURN(BuiltItem built, BuildItem(model, WithFeeds(model, request, *feeds)));
  std::ranges::copy(layout->notes(), std::back_inserter(notes));
  built.assumptions.insert(built.assumptions.begin(), notes.begin(), notes.end());
  built.item.requests = std::make_shared<StoredRequestSet>(
      opened.source, *std::move(layout), built.item.feeds, FittedInput(model, request, built));
  origin = {path, request.signature};
  for (const Feed& feed : *feeds) origin.feeds.push_back(feed.name);
  return built;
}

// Nothing where the model has no warm-up requests. They are few, so all are checked now.
StatusOr<std::optional<BuiltItem>> BuildOnWarmup(const Model& model, const ItemRequest& request,
                                                 RequestOrigin& origin) {
  const auto& readable = model.module.readable_files;
  if (model.format != ModelFormat::kSavedModel || model.path.empty() || !readable)
    return std::nullopt;
  GN_ASSIGN_OR_RETURN(const std::string path, FindWarmupFile(model.path, *readable));
  if (path.empty()) return std::nullopt;
  // A default must not change which step is run, or written.
  const SourceOptions options{.signatures = {SignatureNameOf(model, request)},
                              .max_records = kMaxWarmupRecords};
  GN_ASSIGN_OR_RETURN(BuiltItem built, Build(model, request, path, options, origin));
  const RequestSet& requests = *built.item.requests;
  for (int64_t i = 1; i < requests.size(); ++i) GN_RETURN_IF_ERROR(requests.Values(i).status());
  built.assumptions.insert(built.assumptions.begin(),
                           Str("The inputs are the model's own warm-up requests in ", path, ": ",
                               requests.size(), "; `data=none` generates inputs instead."));
  return built;
}

}  // namespace

StatusOr<BuiltItem> BuildItemWithRequests(const Model& model, const ItemRequest& request,
                                          const std::string& path, RequestOrigin& origin) {
  GN_REQUIRE(request.batch >= 0, "the batch size ", request.batch, " is negative");
  GN_REQUIRE(request.length == 0, "`length` excludes `data`, whose requests have their own shapes");
  const SourceOptions options{request.batch, SignaturesToChoose(model, request)};
  GN_ASSIGN_OR_RETURN(BuiltItem built, Build(model, request, path, options, origin));
  built.assumptions.insert(built.assumptions.begin(), Str("The inputs are the requests in ", path,
                                                          ": ", built.item.requests->size(), "."));
  return built;
}

StatusOr<BuiltItem> BuildItemWithWarmup(const Model& model, const ItemRequest& request,
                                        RequestOrigin& origin) {
  StatusOr<std::optional<BuiltItem>> warm = BuildOnWarmup(model, request, origin);
  if (warm.ok() && *warm) return **std::move(warm);
  if (absl::IsCancelled(warm.status())) return warm.status();
  origin = {};
  GN_ASSIGN_OR_RETURN(BuiltItem built, BuildItem(model, request));
  if (!warm.ok()) {
    built.assumptions.insert(
        built.assumptions.begin(),
        Str("The model's warm-up requests are not used: ", warm.status().message(), "."));
  }
  return built;
}

void ShareRequests(const GrapplerItem& from, const Names& names, GrapplerItem& to) {
  if (!from.requests) return;
  for (Feed& feed : to.feeds) {
    if (std::ranges::count(names, feed.name))
      feed.value = std::ranges::find(from.feeds, feed.name, &Feed::name)->value;
  }
  to.requests = std::make_shared<SharedRequestSet>(from, names, to.feeds);
}

StatusOr<Tensor> ReadInputFile(const Model& model, const ItemRequest& request,
                               const std::string& name, const std::string& path) {
  GN_ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  if (!LooksLikeRecords(file.bytes())) {
    StatusOr<Tensor> array = ParseNpy(file.bytes());
    GN_RETURN_IF_ERROR(WithContext(array.status(), path));
    return array;
  }
  Names records;
  int64_t bytes = 0;
  const auto keep = [&](int64_t, const std::string& record) -> Status {
    bytes += static_cast<int64_t>(sizeof(std::string) + record.size());
    GN_REQUIRE(bytes <= MemoryLimit() / 4, "the records are too large for one value; ",
               "`data=...` takes them one at a time");
    records.push_back(record);
    return OkStatus();
  };
  GN_RETURN_IF_ERROR(RecordFile::Open(path, std::move(file), keep).status());
  GN_ASSIGN_OR_RETURN(const Tensor vector, RecordsTensor(std::move(records), {kUnknownDim}));
  // BuildItem says what is wrong with a name or a shape.
  const StatusOr<FedInput> input = FindFedInput(model, request, name);
  if (!input.ok() || !input->shape.has_rank()) return vector;
  Dims dims = input->shape.dims();
  const auto open = std::ranges::find(dims, kUnknownDim);
  std::ranges::replace(dims, kUnknownDim, 1);
  if (open != dims.end() && NumElements(dims) > 0) *open = vector.size() / NumElements(dims);
  return NumElements(dims) == vector.size() ? vector.Reshaped(dims) : vector;
}

}  // namespace grapnel
