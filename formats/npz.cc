#include "formats/npz.h"

#include <zip.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/files.h"
#include "formats/npy.h"
#include "formats/sniff.h"

namespace grapnel {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

StatusOr<Archive> OpenArchive(absl::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup free_error = [&error] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive) return Archive(archive, zip_discard);
  zip_source_free(source);
  return InvalidArgument("is cut off or damaged: ", zip_error_strerror(&error));
}

StatusOr<Tensor> ReadArray(zip_t* archive, const zip_stat_t& entry) {
  GN_REQUIRE(entry.size <= MemoryLimit(), "its ", entry.size, " bytes are over the memory limit");
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  GN_REQUIRE(file, "cannot be unpacked: ", zip_strerror(archive));
  // Reading past the end is what checks the checksum.
  const auto size = static_cast<int64_t>(entry.size);
  GN_ASSIGN_OR_RETURN(Tensor bytes, Tensor::Allocate(DType::kUint8, {size + 1}));
  int64_t filled = 0;
  while (const int64_t count =
             zip_fread(file.get(), bytes.mutable_data() + filled, size + 1 - filled)) {
    GN_REQUIRE(count > 0, "is damaged: ", zip_file_strerror(file.get()));
    filled += count;
  }
  GN_REQUIRE(filled == size, "is damaged: it does not have the size that the archive states");
  return ParseNpy({bytes.data(), entry.size});
}

// Each run of digits is padded to one width, so that the keys sort as the numbers do.
std::string NaturalKey(absl::string_view name) {
  constexpr size_t kWidth = 40;
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::ranges::find_if_not(name, absl::ascii_isdigit) - name.begin();
    if (digits > 0 && digits < kWidth) key.append(kWidth - digits, '0');
    const size_t taken = std::max<size_t>(digits, 1);
    key += absl::AsciiStrToLower(name.substr(0, taken));
    name.remove_prefix(taken);
  }
  return key;
}

}  // namespace

bool LooksLikeNpz(absl::string_view bytes) {
  return absl::StartsWith(bytes, "PK\x03\x04") || absl::StartsWith(bytes, "PK\x05\x06");
}

StatusOr<std::map<std::string, Tensor>> ParseNpz(absl::string_view bytes) {
  GN_RETURN_IF_ERROR(CheckHasContent(bytes));
  GN_REQUIRE(LooksLikeNpz(bytes), "is not an .npz file; write one with numpy.savez");
  GN_ASSIGN_OR_RETURN(const Archive archive, OpenArchive(bytes));
  std::map<std::string, Tensor> arrays;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    GN_REQUIRE(zip_stat_index(archive.get(), i, 0, &entry) == 0,
               "is damaged: ", zip_strerror(archive.get()));
    absl::string_view name = entry.name;
    // Archivers add these to a file that is packed by hand.
    if (absl::EndsWith(name, "/") || absl::StartsWith(name, "__MACOSX/") ||
        absl::EndsWith(name, ".DS_Store")) {
      continue;
    }
    GN_REQUIRE(absl::ConsumeSuffix(&name, ".npy"), "is a zip archive that holds '", name,
               "', which is no .npy array; unpack it, or write it with numpy.savez");
    const StatusOr<Tensor> array = ReadArray(archive.get(), entry);
    GN_RETURN_IF_ERROR(WithContext(array.status(), "array '", name, "'"));
    GN_REQUIRE(arrays.emplace(name, *array).second, "holds two arrays named '", name, "'");
  }
  GN_REQUIRE(!arrays.empty(), "holds no arrays");
  return arrays;
}

StatusOr<std::map<std::string, Tensor>> ReadNpz(const std::string& path) {
  GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::OpenRegular(path));
  StatusOr<std::map<std::string, Tensor>> arrays = ParseNpz(file.bytes());
  GN_RETURN_IF_ERROR(WithContext(arrays.status(), path));
  return arrays;
}

StatusOr<std::vector<std::string>> ListNpzFiles(const std::string& folder) {
  GN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  std::multimap<std::string, std::string> by_key;
  for (const std::string& name : names) {
    if (!name.starts_with('.') && absl::EndsWithIgnoreCase(name, ".npz"))
      by_key.emplace(NaturalKey(name), JoinPath(folder, name));
  }
  std::vector<std::string> paths;
  for (const auto& [key, path] : by_key) paths.push_back(path);
  return paths;
}

}  // namespace grapnel
