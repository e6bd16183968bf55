#include "formats/npy.h"

#include <iconv.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/convert.h"
#include "base/kernel_scope.h"
#include "formats/files.h"
#include "formats/raw_tensor.h"
#include "formats/sniff.h"
#include "formats/wire.h"

namespace grapnel {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  absl::string_view code;
  DType dtype;
};
constexpr TypeCode kTypeCodes[] = {
    {"f2", DType::kHalf},      {"f4", DType::kFloat},       {"f8", DType::kDouble},
    {"i1", DType::kInt8},      {"i2", DType::kInt16},       {"i4", DType::kInt32},
    {"i8", DType::kInt64},     {"u1", DType::kUint8},       {"u2", DType::kUint16},
    {"u4", DType::kUint32},    {"u8", DType::kUint64},      {"b1", DType::kBool},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

struct Header {
  DType dtype = DType::kInvalid;
  int64_t element_bytes = 0;
  bool is_unicode = false;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  Shape shape;
};

// What follows `'key':` in the header, which is a Python dictionary.
StatusOr<absl::string_view> ValueText(absl::string_view header, absl::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  GN_REQUIRE(colon != header.npos, "the .npy header has no '", key, "'");
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

Status ParseType(absl::string_view text, Header& header) {
  GN_REQUIRE(absl::ConsumePrefix(&text, "'") || absl::ConsumePrefix(&text, "\""),
             "holds a structured array; save each field as an array of its own");
  absl::string_view code = text.substr(0, text.find_first_of("'\""));
  header.is_big_endian = absl::StartsWith(code, ">");
  code = absl::ClippedSubstr(code, code.find_first_not_of("<>|="));
  GN_REQUIRE(!absl::StartsWith(code, "O"), "holds pickled Python objects, which are never loaded; ",
             "save a numeric array, or for strings `array.astype(bytes)`. That drops a string's "
             "final zero bytes, so write serialized Examples to a TFRecord file");
  header.is_unicode = absl::StartsWith(code, "U");
  uint32_t length = 0;
  if ((header.is_unicode || absl::StartsWith(code, "S")) &&
      absl::SimpleAtoi(code.substr(1), &length)) {
    header.dtype = DType::kString;
    header.element_bytes = int64_t{length} * (header.is_unicode ? 4 : 1);
    return OkStatus();
  }
  for (const TypeCode& type : kTypeCodes) {
    if (type.code != code) continue;
    header.dtype = type.dtype;
    header.element_bytes = SizeOf(type.dtype);
    return OkStatus();
  }
  return InvalidArgument("has the NumPy type '", code, "', which no tensor has");
}

Status ParseShape(absl::string_view text, Shape& shape) {
  const size_t end = text.find(')');
  GN_REQUIRE(absl::StartsWith(text, "(") && end != text.npos, "the .npy shape is malformed");
  for (const absl::string_view part :
       absl::StrSplit(text.substr(1, end - 1), ',', absl::SkipWhitespace())) {
    GN_REQUIRE(shape.size() < kMaxRank, "the rank is over the limit of ", kMaxRank);
    // Python 2 wrote long integers as 3L.
    GN_REQUIRE(absl::SimpleAtoi(absl::StripSuffix(part, "L"), &shape.emplace_back()),
               "the dimension '", part, "' is malformed or overflows");
  }
  return OkStatus();
}

StatusOr<Header> TakeHeader(absl::string_view& bytes) {
  GN_RETURN_IF_ERROR(CheckHasContent(bytes));
  GN_REQUIRE(!absl::StartsWith(bytes, "PK"),
             "is a .npz archive; give it as `data=...`, or write one array with numpy.save");
  GN_REQUIRE(absl::ConsumePrefix(&bytes, kMagic), "is not a .npy file; write one with numpy.save");
  const auto version = wire::TakeBytes(bytes, 2);
  const auto length_bytes = wire::TakeBytes(bytes, version && version->front() == 1 ? 2 : 4);
  uint32_t length = 0;
  if (length_bytes) std::memcpy(&length, length_bytes->data(), length_bytes->size());
  const auto text = wire::TakeBytes(bytes, length);
  GN_REQUIRE(version && length_bytes && text, "is cut off within its header");

  Header header;
  GN_ASSIGN_OR_RETURN(const absl::string_view type, ValueText(*text, "descr"));
  GN_RETURN_IF_ERROR(ParseType(type, header));
  GN_ASSIGN_OR_RETURN(const absl::string_view order, ValueText(*text, "fortran_order"));
  header.is_fortran_order = absl::StartsWith(order, "True");
  GN_ASSIGN_OR_RETURN(const absl::string_view shape, ValueText(*text, "shape"));
  GN_RETURN_IF_ERROR(ParseShape(shape, header.shape));
  return header;
}

Status Utf32ToUtf8(bool is_big_endian, absl::Span<std::string> strings) {
  const iconv_t converter = iconv_open("UTF-8", is_big_endian ? "UTF-32BE" : "UTF-32LE");
  GN_REQUIRE(reinterpret_cast<intptr_t>(converter) != -1, "this system cannot decode UTF-32");
  bool is_valid = true;
  for (std::string& text : strings) {
    std::string converted(text.size(), '\0');
    char* from = text.data();
    char* to = converted.data();
    size_t from_left = text.size();
    size_t to_left = converted.size();
    iconv(converter, &from, &from_left, &to, &to_left);
    is_valid &= from_left == 0;
    text = std::move(converted);
  }
  iconv_close(converter);
  GN_REQUIRE(is_valid, "holds a string that is not valid Unicode");
  return OkStatus();
}

Status ReadStrings(const Header& header, absl::string_view data, Tensor& tensor) {
  const absl::Span<std::string> strings(tensor.mutable_data<std::string>(), tensor.size());
  for (size_t i = 0; i < strings.size(); ++i) {
    strings[i] = std::string(data.substr(i * header.element_bytes, header.element_bytes));
  }
  if (header.is_unicode) GN_RETURN_IF_ERROR(Utf32ToUtf8(header.is_big_endian, strings));
  for (std::string& text : strings) text.resize(text.find_last_not_of('\0') + 1);
  return CountStrings(tensor);
}

void ReadNumbers(const Header& header, absl::string_view data, Tensor& tensor) {
  char* const out = tensor.mutable_data();
  std::copy_n(data.data(), tensor.byte_size(), out);
  if (header.is_big_endian) {
    const int64_t width = header.element_bytes / (IsComplex(header.dtype) ? 2 : 1);
    for (char* at = out; at < out + tensor.byte_size(); at += width) std::reverse(at, at + width);
  }
  NormalizeBools(tensor);
}

// `stored` has the right shape, but its first axis varies fastest.
StatusOr<Tensor> ToRowMajor(const Tensor& stored) {
  GN_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(stored.dtype(), stored.shape()));
  const int64_t width = SizeOf(stored.dtype());
  Dims strides(stored.rank(), 1);
  for (int axis = stored.rank() - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * stored.dim(axis + 1);
  }
  Dims index(stored.rank(), 0);
  for (int64_t from = 0, to = 0; from < stored.size(); ++from) {
    CopyElements(stored.dtype(), stored.data() + from * width, result.mutable_data() + to * width,
                 1);
    for (int axis = 0; axis < stored.rank(); ++axis) {
      to += strides[axis];
      if (++index[axis] < stored.dim(axis)) break;
      to -= strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
  return result;
}

std::string HeaderBytes(absl::string_view type, const Shape& shape) {
  std::string text = Str("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t dim : shape) text += Str(dim, ", ");
  text += "), }";
  // Version 1.0 and a two-byte length follow the magic; the data starts on a multiple of 64.
  const size_t preamble = kMagic.size() + 4;
  text.append(63 - (preamble + text.size()) % 64, ' ') += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return std::string(kMagic).append(version_and_length, 4) + text;
}

Status WriteStrings(int fd, const Tensor& tensor) {
  size_t width = 1;
  for (const std::string& text : tensor.values<std::string>()) width = std::max(width, text.size());
  std::string pending = HeaderBytes(Str("|S", width), tensor.shape());
  for (const std::string& text : tensor.values<std::string>()) {
    pending.append(text).append(width - text.size(), '\0');
    if (pending.size() > 1 << 20) GN_RETURN_IF_ERROR(WriteBytes(fd, std::exchange(pending, "")));
  }
  return WriteBytes(fd, pending);
}

Status WriteNumbers(int fd, Tensor tensor) {
  if (tensor.dtype() == DType::kBfloat16) {
    GN_ASSIGN_OR_RETURN(tensor, Convert(tensor, DType::kFloat));
  }
  for (const TypeCode& type : kTypeCodes) {
    if (type.dtype != StorageType(tensor.dtype())) continue;
    const std::string code = Str(SizeOf(type.dtype) == 1 ? "|" : "<", type.code);
    GN_RETURN_IF_ERROR(WriteBytes(fd, HeaderBytes(code, tensor.shape())));
    return WriteBytes(fd, BytesOf(tensor));
  }
  return InvalidArgument("a .npy file cannot hold ", tensor.dtype(), " elements");
}

}  // namespace

bool LooksLikeNpy(absl::string_view bytes) { return absl::StartsWith(bytes, kMagic); }

StatusOr<Tensor> ParseNpy(absl::string_view bytes) {
  GN_ASSIGN_OR_RETURN(const Header header, TakeHeader(bytes));
  GN_RETURN_IF_ERROR(CheckedByteSize(header.dtype, header.shape).status());
  const int64_t needed = MultiplyDims(NumElements(header.shape), header.element_bytes);
  GN_REQUIRE(needed <= bytes.size(), "is cut off: ", header.dtype, " of shape ", header.shape,
             " takes ", needed, " bytes, and there are ", bytes.size());
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(header.dtype, header.shape));
  if (header.dtype == DType::kString) {
    GN_RETURN_IF_ERROR(ReadStrings(header, bytes, tensor));
  } else {
    ReadNumbers(header, bytes, tensor);
  }
  return header.is_fortran_order ? ToRowMajor(tensor) : tensor;
}

StatusOr<Tensor> ReadNpy(const std::string& path) {
  GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  StatusOr<Tensor> tensor = ParseNpy(file.bytes());
  GN_RETURN_IF_ERROR(WithContext(tensor.status(), path));
  return tensor;
}

Status WriteNpy(const std::string& path, const Tensor& tensor) {
  return WriteFileAtomically(path, [&tensor](int fd) {
    return tensor.dtype() == DType::kString ? WriteStrings(fd, tensor) : WriteNumbers(fd, tensor);
  });
}

}  // namespace grapnel
