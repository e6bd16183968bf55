// TensorFlow's checkpoints.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// A box within a tensor.
struct TensorSlice {
  Shape full_shape;
  Dims start;
  Shape shape;
};

// Reads the `shape_and_slices` input of the save and restore ops: "4 6 0,2:-" is the first two rows
// of a [4,6] tensor. "" is the whole tensor, and gives nothing.
StatusOr<std::optional<TensorSlice>> ParseSliceSpec(absl::string_view spec);

// Thread-safe. Every read checks its checksum, and every error names the file.
class CheckpointReader {
 public:
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
  };

  // `prefix` names a bundle (PREFIX.index and its shards) or a version 1 file.
  static StatusOr<std::unique_ptr<CheckpointReader>> Open(const std::string& prefix);
  virtual ~CheckpointReader() = default;

  // Sorted by name.
  virtual std::vector<Entry> List() const = 0;
  // A tensor, or the part that `slice_spec` names, however it was partitioned when it was saved.
  virtual StatusOr<Tensor> Read(const std::string& name,
                                absl::string_view slice_spec = "") const = 0;
};

struct CheckpointTensor {
  std::string name;
  Tensor value;
  std::string slice_spec;  // Where `value` is a part of the tensor `name`.
};

// Writes a bundle of one shard. The index is written last.
Status WriteCheckpoint(const std::string& prefix, absl::Span<const CheckpointTensor> tensors);
// Makes one bundle of several, whose shards it moves, as MergeV2Checkpoints does.
Status MergeCheckpoints(absl::Span<const std::string> prefixes, const std::string& merged_prefix);

// The prefix for what a user calls a checkpoint: the prefix itself, one of its files, or a folder.
StatusOr<std::string> FindCheckpoint(const std::string& path);
// The files that a checkpoint has, or has left: the shards, then the index.
std::vector<std::string> CheckpointFiles(const std::string& prefix);
// Refuses a checkpoint with a shard that is missing or too short for its tensors.
Status CheckShardsAreWhole(const std::string& prefix);

}  // namespace grapnel
