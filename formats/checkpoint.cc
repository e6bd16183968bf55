// Names within a checkpoint, and the names of its files.
#include "formats/checkpoint.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "formats/bundle.h"
#include "formats/files.h"
#include "formats/messages.h"
#include "formats/sniff.h"
#include "proto/model.pb.h"

namespace grapnel {
namespace {

constexpr absl::string_view kShardPattern = "-\?\?\?\?\?-of-\?\?\?\?\?";
constexpr int kMaxShards = 99999;

// Slice keys use an encoding that sorts as the values do. Here, as many bytes as there are
// leading ones, with the value in the remaining bits.
void AppendOrderedSigned(std::string& out, int64_t value) {
  const uint64_t magnitude = value < 0 ? ~value : value;
  int length = 1;
  while (length < 10 && magnitude >> (7 * length - 1) != 0) ++length;
  const __int128_t ones = ((__int128_t{1} << length) - 1) << (7 * length);
  const __int128_t encoded = value ^ ones;
  for (int byte = length - 1; byte >= 0; --byte) out += static_cast<char>(encoded >> (8 * byte));
}

bool HasShardSuffix(const std::string& name) {
  return fnmatch(Str("*", kShardPattern).c_str(), name.c_str(), 0) == 0;
}

std::string WithoutShardSuffix(const std::string& name) {
  return HasShardSuffix(name) ? name.substr(0, name.size() - kShardPattern.size()) : name;
}

bool IsCheckpoint(const std::string& prefix) {
  return PathExists(IndexPath(prefix)) || !Version1Files(prefix).empty();
}

StatusOr<std::string> FindInFolder(const std::string& folder) {
  if (const std::string state_path = JoinPath(folder, "checkpoint"); PathExists(state_path)) {
    proto::CheckpointState state;
    GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::OpenRegular(state_path));
    GN_RETURN_IF_ERROR(WithContext(ParseMessage(file.bytes(), state), state_path));
    // The path is often absolute, and from the machine that trained the model.
    const std::string& latest = state.model_checkpoint_path();
    std::string prefix = JoinPath(folder, latest.substr(latest.find_last_of("/\\") + 1));
    if (IsCheckpoint(prefix)) return prefix;
  }
  if (std::string prefix = JoinPath(folder, "variables/variables"); IsCheckpoint(prefix)) {
    return prefix;
  }
  GN_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(folder));
  std::erase_if(names, [](const std::string& name) { return !absl::EndsWith(name, ".index"); });
  if (names.empty()) return NotFound(folder, ": the folder holds no checkpoint");
  GN_REQUIRE(names.size() == 1, folder, ": the folder holds ", names.size(),
             " checkpoints; name one, such as '", names[0], "'");
  return JoinPath(folder, absl::StripSuffix(names[0], ".index"));
}

}  // namespace

std::string IndexPath(const std::string& prefix) { return prefix + ".index"; }

std::string ShardPath(const std::string& prefix, int shard, int shard_count) {
  return absl::StrFormat("%s.data-%05d-of-%05d", prefix, shard, shard_count);
}

std::string SliceKey(const std::string& name, const proto::TensorSliceProto& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key.append({'\0', '\1'});
  // The rank, after the number of bytes that it takes.
  key += static_cast<char>(slice.extent_size() > 0);
  if (slice.extent_size() > 0) key += static_cast<char>(slice.extent_size());
  for (const auto& extent : slice.extent()) {
    AppendOrderedSigned(key, extent.start());
    AppendOrderedSigned(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

StatusOr<TableRows> ReadTable(const std::string& path) {
  GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::OpenRegular(path));
  GN_RETURN_IF_ERROR(WithContext(CheckHasContent(file.bytes()), path));
  StatusOr<TableRows> rows = ParseSortedTable(file.bytes());
  GN_RETURN_IF_ERROR(WithContext(rows.status(), path));
  return rows;
}

StatusOr<BundleIndex> ReadBundleIndex(const std::string& prefix) {
  const std::string path = IndexPath(prefix);
  GN_ASSIGN_OR_RETURN(TableRows rows, ReadTable(path));
  const auto row = rows.extract("");
  proto::BundleHeaderProto header;
  if (!row || !header.ParseFromString(row.mapped()) || header.num_shards() < 0 ||
      header.num_shards() > kMaxShards) {
    return DataLoss(path, ": is damaged: a bad header");
  }
  if (header.endianness() != proto::BundleHeaderProto::LITTLE) {
    return Unimplemented(path, ": was written on a big-endian machine");
  }
  return BundleIndex{header.num_shards(), std::move(rows)};
}

std::vector<std::string> Version1Files(const std::string& prefix) {
  if (PathExists(prefix) && !IsFolder(prefix)) return {prefix};
  const std::string stem = WithoutShardSuffix(FileNameOf(prefix));
  std::vector<std::string> files;
  for (const std::string& name : ListFolder(FolderOf(prefix)).value_or(files)) {
    if (HasShardSuffix(name) && WithoutShardSuffix(name) == stem) {
      files.push_back(JoinPath(FolderOf(prefix), name));
    }
  }
  return files;
}

StatusOr<std::optional<TensorSlice>> ParseSliceSpec(absl::string_view spec) {
  std::vector<absl::string_view> words = absl::StrSplit(spec, ' ', absl::SkipEmpty());
  if (words.empty()) return std::optional<TensorSlice>();
  const std::vector<absl::string_view> extents = absl::StrSplit(words.back(), ':');
  words.pop_back();
  GN_REQUIRE(words.size() == extents.size() && words.size() <= kMaxRank, "the slice '", spec,
             "' needs one extent for each dimension");
  TensorSlice slice;
  for (size_t axis = 0; axis < words.size(); ++axis) {
    int64_t size = 0;
    bool is_valid = absl::SimpleAtoi(words[axis], &size);
    int64_t start = 0;
    int64_t length = size;
    if (extents[axis] != "-") {
      const size_t comma = extents[axis].find(',');
      is_valid &= comma != spec.npos && absl::SimpleAtoi(extents[axis].substr(0, comma), &start) &&
                  absl::SimpleAtoi(extents[axis].substr(comma + 1), &length);
    }
    GN_REQUIRE(is_valid && start >= 0 && length >= 0 && start <= size && length <= size - start,
               "the slice '", spec, "' is malformed or out of range on axis ", axis);
    slice.full_shape.push_back(size);
    slice.start.push_back(start);
    slice.shape.push_back(length);
  }
  return std::optional(std::move(slice));
}

StatusOr<std::string> FindCheckpoint(const std::string& path) {
  if (PathExists(IndexPath(path))) return path;
  if (IsFolder(path)) return FindInFolder(path);
  if (FileNameOf(path) == "checkpoint" && PathExists(path)) return FindInFolder(FolderOf(path));
  std::string prefix = WithoutShardSuffix(path);
  for (const char* extension : {".index", ".data", ".meta"}) {
    prefix = std::string(absl::StripSuffix(prefix, extension));
  }
  if (IsCheckpoint(prefix)) return prefix;
  return NotFound(path, ": no checkpoint is there: ", IndexPath(prefix), " does not exist");
}

std::vector<std::string> CheckpointFiles(const std::string& prefix) {
  std::vector<std::string> files;
  if (const StatusOr<BundleIndex> index = ReadBundleIndex(prefix); index.ok()) {
    for (int shard = 0; shard < index->shard_count; ++shard) {
      files.push_back(ShardPath(prefix, shard, index->shard_count));
    }
  } else {
    files = Version1Files(prefix + ".data");
  }
  if (PathExists(IndexPath(prefix))) files.push_back(IndexPath(prefix));
  return files.empty() ? Version1Files(prefix) : files;
}

Status CheckShardsAreWhole(const std::string& prefix) {
  if (!PathExists(IndexPath(prefix))) return CheckpointReader::Open(prefix).status();
  GN_ASSIGN_OR_RETURN(const BundleIndex index, ReadBundleIndex(prefix));
  std::map<int, int64_t> ends;  // By shard.
  for (const auto& [key, serialized] : index.entries) {
    proto::BundleEntryProto entry;
    if (!entry.ParseFromString(serialized) || entry.offset() < 0 || entry.size() < 0) {
      return DataLoss(IndexPath(prefix), ": is damaged");
    }
    int64_t& end = ends[entry.shard_id()];
    end = std::max(end, AddDims(entry.offset(), entry.size()));
  }
  for (const auto& [shard, end] : ends) {
    const std::string path = ShardPath(prefix, shard, index.shard_count);
    GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::OpenRegular(path));
    if (end > 0) GN_RETURN_IF_ERROR(WithContext(CheckHasContent(file.bytes()), path));
    if (std::ssize(file.bytes()) < end) {
      return DataLoss(path, ": is cut off: it has ", file.bytes().size(), " of ", end, " bytes");
    }
  }
  return OkStatus();
}

}  // namespace grapnel
