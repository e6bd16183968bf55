#include <algorithm>
#include <cstring>
#include <functional>

#include "base/kernel_scope.h"
#include "formats/bundle.h"
#include "formats/checkpoint.h"
#include "formats/files.h"
#include "formats/raw_tensor.h"
#include "formats/sniff.h"
#include "formats/tensor_proto.h"
#include "formats/wire.h"
#include "proto/model.pb.h"

namespace grapnel {
namespace {

struct Box {
  Dims start;
  Shape shape;

  friend bool operator==(const Box&, const Box&) = default;
};

// One stored piece of a tensor.
struct Part {
  Box box;
  std::function<StatusOr<Tensor>()> read;
};

struct StoredTensor {
  DType dtype = DType::kInvalid;
  Shape shape;
  std::vector<Part> parts;
};
using StoredTensors = std::map<std::string, StoredTensor>;

Box WholeBox(const Shape& shape) { return {Dims(shape.size(), 0), shape}; }

StatusOr<StoredTensor> Describe(proto::DataType dtype, const proto::TensorShapeProto& stored) {
  GN_ASSIGN_OR_RETURN(const PartialShape shape, ImportShape(stored));
  const DType type = dtype > 0 && dtype < kNumDTypes ? static_cast<DType>(dtype) : DType::kInvalid;
  GN_RETURN_IF_ERROR(CheckedByteSize(type, shape.dims()).status());
  return StoredTensor{type, shape.dims()};
}

StatusOr<Box> BoxOf(const proto::TensorSliceProto& slice, const Shape& shape) {
  if (slice.extent_size() != shape.size()) return DataLoss("a slice has the wrong rank");
  Box box;
  for (int axis = 0; axis < slice.extent_size(); ++axis) {
    const auto& extent = slice.extent(axis);
    const int64_t length = extent.has_length() ? extent.length() : shape[axis];
    if (extent.start() < 0 || length < 0 || length > shape[axis] - extent.start()) {
      return DataLoss("a slice lies outside the shape ", shape);
    }
    box.start.push_back(extent.start());
    box.shape.push_back(length);
  }
  return box;
}

Box Intersect(const Box& a, const Box& b) {
  Box common;
  for (size_t axis = 0; axis < a.start.size(); ++axis) {
    const int64_t start = std::max(a.start[axis], b.start[axis]);
    const int64_t end = std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]);
    common.start.push_back(start);
    common.shape.push_back(std::max<int64_t>(end - start, 0));
  }
  return common;
}

// Where the element at `index` of the whole tensor lies in a tensor that holds `box`.
int64_t OffsetIn(const Box& box, const Dims& index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    offset = offset * box.shape[axis] + index[axis] - box.start[axis];
  }
  return offset;
}

// Copies `common`, which is not empty and lies within both boxes, a row at a time.
void CopyBox(const Box& common, const Tensor& from, const Box& from_box, Tensor& to,
             const Box& to_box) {
  const int64_t width = SizeOf(from.dtype());
  const int64_t row = common.shape.empty() ? 1 : common.shape.back();
  Dims index = common.start;
  for (int64_t left = NumElements(common.shape); left > 0; left -= row) {
    CopyElements(from.dtype(), from.data() + OffsetIn(from_box, index) * width,
                 to.mutable_data() + OffsetIn(to_box, index) * width, row);
    for (int axis = static_cast<int>(index.size()) - 2; axis >= 0; --axis) {
      if (++index[axis] < common.start[axis] + common.shape[axis]) break;
      index[axis] = common.start[axis];
    }
  }
}

StatusOr<Tensor> Assemble(const StoredTensor& stored, const Box& wanted) {
  int64_t covered = 0;
  for (const Part& part : stored.parts) {
    if (part.box == wanted) return part.read();
    covered = AddDims(covered, NumElements(Intersect(part.box, wanted).shape));
  }
  if (covered != NumElements(wanted.shape)) {
    return DataLoss("the stored slices hold ", covered, " of the ", NumElements(wanted.shape),
                    " elements to be read");
  }
  GN_ASSIGN_OR_RETURN(Tensor result, Tensor::Zeros(stored.dtype, wanted.shape));
  for (const Part& part : stored.parts) {
    const Box common = Intersect(part.box, wanted);
    if (NumElements(common.shape) == 0) continue;
    GN_ASSIGN_OR_RETURN(const Tensor piece, part.read());
    CopyBox(common, piece, part.box, result, wanted);
  }
  return result;
}

// Strings are stored as all their lengths, a checksum of those, and all their bytes.
StatusOr<Tensor> DecodeStrings(absl::string_view bytes, const Shape& shape, Checksum& checksum) {
  const auto damaged = [] { return DataLoss("the strings do not fit their bytes"); };
  std::vector<uint32_t> lengths;
  for (int64_t left = NumElements(shape); left > 0; --left) {
    const auto length = wire::TakeVarint(bytes);
    if (!length || *length > UINT32_MAX) return damaged();
    lengths.push_back(*length);
  }
  checksum.Add({reinterpret_cast<const char*>(lengths.data()), lengths.size() * sizeof(uint32_t)});
  checksum.Add(bytes);
  if (!wire::TakeFixed32(bytes)) return damaged();
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kString, shape));
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto text = wire::TakeBytes(bytes, lengths[i]);
    if (!text) return damaged();
    tensor.mutable_data<std::string>()[i] = std::string(*text);
  }
  GN_RETURN_IF_ERROR(CountStrings(tensor));
  return tensor;
}

StatusOr<Tensor> DecodeNumbers(const MappedFile& file, absl::string_view bytes, DType dtype,
                               const Shape& shape, Checksum& checksum) {
  GN_ASSIGN_OR_RETURN(const int64_t needed, CheckedByteSize(dtype, shape));
  if (bytes.size() != needed) {
    return DataLoss("has ", bytes.size(), " bytes, but ", dtype, " of shape ", shape, " takes ",
                    needed);
  }
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape));
  // A chunk is summed while it is in the cache, and evicted so that weights are held only once.
  constexpr size_t kChunkBytes = 1 << 20;
  for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
    const absl::string_view chunk = bytes.substr(at, kChunkBytes);
    checksum.Add(chunk);
    std::memcpy(tensor.mutable_data() + at, chunk.data(), chunk.size());
    file.Evict(chunk);
  }
  NormalizeBools(tensor);
  return tensor;
}

StatusOr<Tensor> ReadRange(const MappedFile& file, const proto::BundleEntryProto& entry,
                           DType dtype, const Shape& shape) {
  absl::string_view rest = absl::ClippedSubstr(file.bytes(), entry.offset());
  const auto bytes = wire::TakeBytes(rest, entry.size());
  if (!bytes) {
    return DataLoss("is cut off: it has ", file.bytes().size(), " bytes, and the tensor takes ",
                    entry.size(), " from byte ", entry.offset());
  }
  Checksum checksum;
  GN_ASSIGN_OR_RETURN(Tensor tensor, dtype == DType::kString
                                         ? DecodeStrings(*bytes, shape, checksum)
                                         : DecodeNumbers(file, *bytes, dtype, shape, checksum));
  if (checksum.masked() != entry.crc32c()) return DataLoss("wrong checksum: the file is damaged");
  return tensor;
}

Part BundlePart(std::string path, const proto::BundleEntryProto& entry, DType dtype, Box box) {
  auto read = [path = std::move(path), entry, dtype, shape = box.shape]() -> StatusOr<Tensor> {
    GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::OpenRegular(path));
    if (entry.size() > 0) GN_RETURN_IF_ERROR(WithContext(CheckHasContent(file.bytes()), path));
    StatusOr<Tensor> tensor = ReadRange(file, entry, dtype, shape);
    GN_RETURN_IF_ERROR(WithContext(tensor.status(), path));
    return tensor;
  };
  return {std::move(box), std::move(read)};
}

StatusOr<StoredTensor> IndexBundleTensor(const std::string& prefix, const BundleIndex& index,
                                         const std::string& name) {
  const auto find_entry = [&index](const std::string& key) -> StatusOr<proto::BundleEntryProto> {
    proto::BundleEntryProto entry;
    const auto row = index.entries.find(key);
    if (row == index.entries.end() || !entry.ParseFromString(row->second)) {
      return DataLoss("its entry is missing or damaged");
    }
    return entry;
  };
  GN_ASSIGN_OR_RETURN(const proto::BundleEntryProto whole, find_entry(name));
  GN_ASSIGN_OR_RETURN(StoredTensor stored, Describe(whole.dtype(), whole.shape()));
  const auto add_part = [&](const proto::BundleEntryProto& entry, Box box) {
    stored.parts.push_back(BundlePart(ShardPath(prefix, entry.shard_id(), index.shard_count), entry,
                                      stored.dtype, std::move(box)));
  };
  if (whole.slices().empty()) add_part(whole, WholeBox(stored.shape));
  for (const proto::TensorSliceProto& slice : whole.slices()) {
    GN_ASSIGN_OR_RETURN(Box box, BoxOf(slice, stored.shape));
    GN_ASSIGN_OR_RETURN(const proto::BundleEntryProto entry, find_entry(SliceKey(name, slice)));
    add_part(entry, std::move(box));
  }
  return stored;
}

Status IndexBundle(const std::string& prefix, StoredTensors& tensors) {
  GN_ASSIGN_OR_RETURN(const BundleIndex index, ReadBundleIndex(prefix));
  for (const auto& [name, entry] : index.entries) {
    if (IsSliceKey(name)) continue;
    StatusOr<StoredTensor> stored = IndexBundleTensor(prefix, index, name);
    GN_RETURN_IF_ERROR(WithContext(stored.status(), IndexPath(prefix), ": tensor '", name, "'"));
    tensors[name] = *std::move(stored);
  }
  return OkStatus();
}

Part Version1Part(std::string row, DType dtype, Box box) {
  auto read = [row = std::move(row), dtype, shape = box.shape]() -> StatusOr<Tensor> {
    proto::SavedTensorSlices slices;
    if (!slices.ParseFromString(row)) return DataLoss("its values are damaged");
    proto::TensorProto& values = *slices.mutable_data()->mutable_data();
    values.set_dtype(static_cast<proto::DataType>(dtype));
    ExportShape(shape, *values.mutable_tensor_shape());
    return ImportTensor(std::move(values));
  };
  return {std::move(box), std::move(read)};
}

// The first row lists the file's slices; the others hold their values.
Status IndexVersion1(TableRows rows, StoredTensors& tensors) {
  proto::SavedTensorSlices first;
  if (!first.ParseFromString(rows[""]) || !first.has_meta()) {
    return DataLoss("is damaged: a bad header");
  }
  for (const proto::SavedSliceMeta& meta : first.meta().tensor()) {
    GN_ASSIGN_OR_RETURN(StoredTensor described, Describe(meta.type(), meta.shape()));
    StoredTensor& stored = tensors.try_emplace(meta.name(), std::move(described)).first->second;
    for (const proto::TensorSliceProto& slice : meta.slice()) {
      GN_ASSIGN_OR_RETURN(Box box, BoxOf(slice, stored.shape));
      auto row = rows.extract(SliceKey(meta.name(), slice));
      if (!row) return DataLoss("a slice of '", meta.name(), "' is missing");
      stored.parts.push_back(Version1Part(std::move(row.mapped()), stored.dtype, std::move(box)));
    }
  }
  return OkStatus();
}

class IndexedReader : public CheckpointReader {
 public:
  IndexedReader(std::string prefix, StoredTensors tensors)
      : prefix_(std::move(prefix)), tensors_(std::move(tensors)) {}

  std::vector<Entry> List() const override {
    std::vector<Entry> entries;
    for (const auto& [name, stored] : tensors_) {
      entries.push_back({name, stored.dtype, stored.shape});
    }
    return entries;
  }

  StatusOr<Tensor> Read(const std::string& name, absl::string_view slice_spec) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) {
      return NotFound("checkpoint ", prefix_, " has no tensor '", name, "'");
    }
    StatusOr<Tensor> tensor = ReadSlice(found->second, slice_spec);
    GN_RETURN_IF_ERROR(WithContext(tensor.status(), "tensor '", name, "' of checkpoint ", prefix_));
    return tensor;
  }

 private:
  static StatusOr<Tensor> ReadSlice(const StoredTensor& stored, absl::string_view slice_spec) {
    if (!IsStorable(static_cast<int>(stored.dtype))) {
      return Unimplemented("cannot read ", stored.dtype, " elements");
    }
    GN_ASSIGN_OR_RETURN(const std::optional<TensorSlice> slice, ParseSliceSpec(slice_spec));
    if (!slice) return Assemble(stored, WholeBox(stored.shape));
    GN_REQUIRE(slice->full_shape == stored.shape, "has the shape ", stored.shape, ", not ",
               slice->full_shape);
    return Assemble(stored, {slice->start, slice->shape});
  }

  std::string prefix_;
  StoredTensors tensors_;
};

}  // namespace

StatusOr<std::unique_ptr<CheckpointReader>> CheckpointReader::Open(const std::string& prefix) {
  StoredTensors tensors;
  const std::vector<std::string> old_files =
      PathExists(IndexPath(prefix)) ? std::vector<std::string>() : Version1Files(prefix);
  if (old_files.empty()) GN_RETURN_IF_ERROR(IndexBundle(prefix, tensors));
  for (const std::string& path : old_files) {
    GN_ASSIGN_OR_RETURN(TableRows rows, ReadTable(path));
    GN_RETURN_IF_ERROR(WithContext(IndexVersion1(std::move(rows), tensors), path));
  }
  return std::unique_ptr<CheckpointReader>(new IndexedReader(prefix, std::move(tensors)));
}

}  // namespace grapnel
