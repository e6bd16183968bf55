// Kernels that turn numbers into text, and text or bytes into numbers.
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/convert.h"
#include "base/dispatch.h"
#include "base/kernel_scope.h"
#include "kernels/cpu/array/array_support.h"
#include "kernels/cpu/text/string_support.h"

namespace grapnel {
namespace {

template <typename T>
std::string Printed(const std::string& format, T value) {
  char brief[64];
  const size_t size = std::snprintf(brief, sizeof brief, format.c_str(), value);
  if (size < sizeof brief) return std::string(brief, size);
  std::string text(size, '\0');
  std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
  return text;
}

// `options` are printf's flags, width and precision, and `conversion` is its letter for floats.
std::string NumberText(const Tensor& tensor, int64_t i, const std::string& options,
                       const char* conversion) {
  const DType dtype = tensor.dtype();
  if (IsUnsigned(dtype)) {
    return Printed(Str("%", options, "llu"), static_cast<unsigned long long>(tensor.IntAt(i)));
  }
  if (!IsFloating(dtype) && !IsComplex(dtype)) {
    if (options.empty()) return std::to_string(tensor.IntAt(i));
    return Printed(Str("%", options, "lld"), static_cast<long long>(tensor.IntAt(i)));
  }
  double parts[2];
  ConvertElements(dtype, tensor.data() + i * SizeOf(dtype), DType::kComplex128, parts, 1);
  const std::string format = Str("%", options, conversion);
  const std::string real = Printed(format, parts[0]);
  return IsComplex(dtype) ? Str("(", real, ",", Printed(format, parts[1]), ")") : real;
}

Status AsString(KernelContext& context) {
  constexpr int64_t kMostDigits = 1 << 12;
  const Tensor& input = context.input(0);
  const DType dtype = input.dtype();
  const int64_t width = context.attr("width").integer();
  const int64_t precision = context.attr("precision").integer();
  const bool scientific = context.attr("scientific").boolean();
  const bool shortest = context.attr("shortest").boolean();
  const std::string& fill = context.attr("fill").string();
  GN_REQUIRE(!IsObject(dtype), "cannot write ", dtype, " as text");
  GN_REQUIRE(std::max(width, precision) <= kMostDigits, "width ", width, " or precision ",
             precision, " is over ", kMostDigits);
  GN_REQUIRE(IsFloating(dtype) || IsComplex(dtype) || (precision < 0 && !scientific && !shortest),
             dtype, " takes no precision or notation");
  GN_REQUIRE(!scientific || !shortest, "cannot be both scientific and shortest");
  GN_REQUIRE(fill.size() <= 1 && fill.find_first_not_of(" +-0#") == std::string::npos, "fill '",
             fill, "' is not one of ' +-0#'");
  const std::string options =
      Str(fill, width >= 0 ? Str(width) : "", precision >= 0 ? Str(".", precision) : "");
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, input.shape()));
  for (int64_t i = 0; i < input.size(); ++i) {
    PollCancellation();
    std::string& text = context.output(0).mutable_data<std::string>()[i];
    if (dtype == DType::kString) {
      text = input.data<std::string>()[i];
      const int64_t missing = std::max<int64_t>(width, text.size()) - text.size();
      text.insert(fill == "-" ? text.size() : 0, missing, ' ');
    } else if (dtype == DType::kBool) {
      text = input.IntAt(i) ? "true" : "false";
    } else {
      text = NumberText(input, i, options, shortest ? "g" : scientific ? "e" : "f");
    }
  }
  return OkStatus();
}

// A float has the digits that its type always keeps where they read back exactly, or else all.
std::string SummaryText(const Tensor& tensor, int64_t i) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) {
    return Str("\"", absl::Utf8SafeCEscape(tensor.data<std::string>()[i]), "\"");
  }
  if (!IsFloating(dtype)) return NumberText(tensor, i, "", "g");
  const bool is_double = dtype == DType::kDouble;
  const double value = tensor.DoubleAt(i);
  const std::string brief = Printed(is_double ? "%.15g" : "%.6g", value);
  const double read =
      is_double ? std::strtod(brief.c_str(), nullptr) : std::strtof(brief.c_str(), nullptr);
  return read == value ? brief : Printed(is_double ? "%.17g" : "%.9g", value);
}

// Appends the block of `tensor` from element `first` along `axis`, eliding all but `ends` entries
// at each end of an axis.
void AppendSummary(const Tensor& tensor, int axis, int64_t first, int64_t ends, std::string& out) {
  if (axis == tensor.rank()) {
    PollCancellation();
    out += SummaryText(tensor, first);
    return;
  }
  const AxisSplit split(tensor.shape(), axis);
  const int inner_axes = tensor.rank() - axis - 1;
  const std::string gap =
      std::string(inner_axes, '\n') + std::string(inner_axes ? axis + 1 : 1, ' ');
  out += '[';
  for (int64_t i = 0; i < split.size; ++i) {
    if (i > 0 || ends == 0) out += gap;
    if (i == ends && i < split.size - ends) {
      out += "...";
      i = split.size - ends - 1;
    } else {
      AppendSummary(tensor, axis + 1, first + i * split.inner, ends, out);
    }
  }
  out += ']';
}

Status StringFormat(KernelContext& context) {
  const std::vector<absl::string_view> literals =
      absl::StrSplit(context.attr("template").string(), context.attr("placeholder").string());
  GN_REQUIRE(literals.size() == context.num_inputs() + 1, "the template has ", literals.size() - 1,
             " placeholders for ", context.num_inputs(), " inputs");
  std::string text(literals[0]);
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    GN_REQUIRE(!IsObject(input.dtype()), "cannot write ", input.dtype(), " as text");
    if (input.size() == 0) {
      text += "[]";
    } else {
      AppendSummary(input, 0, 0, context.attr("summarize").integer(), text);
    }
    text += std::string(literals[i + 1]);
  }
  context.output(0) = Tensor::Scalar(text);
  return OkStatus();
}

Status StringToNumber(KernelContext& context) {
  const Tensor& input = context.input(0);
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, input.shape()));
  for (int64_t i = 0; i < input.size(); ++i) {
    GN_RETURN_IF_ERROR(ParseElement(input.data<std::string>()[i], context.output(0), i));
  }
  return OkStatus();
}

Status EncodeBase64(KernelContext& context) {
  const bool pads = context.attr("pad").boolean();
  return MapStrings<std::string>(context, [&](const std::string& bytes, std::string& text) {
    text = absl::WebSafeBase64Escape(bytes);
    if (pads) text.append(-text.size() % 4, '=');
    return OkStatus();
  });
}

Status DecodeBase64(KernelContext& context) {
  return MapStrings<std::string>(context, [](const std::string& text, std::string& bytes) {
    GN_REQUIRE(absl::WebSafeBase64Unescape(text, &bytes), "'", absl::CEscape(text.substr(0, 80)),
               "' is not web-safe base64");
    return OkStatus();
  });
}

// Fills each row of output 0 with a string of input 0, cut or padded with zeros.
Status CopyBytes(KernelContext& context) {
  Tensor& output = context.output(0);
  const DType dtype = output.dtype();
  GN_REQUIRE(IsPlain(dtype), "cannot decode bytes as ", dtype);
  FillWithZeros(output);
  const size_t length = output.dim(-1) * SizeOf(dtype);
  char* const begin = output.mutable_data();
  char* end = begin;
  for (const std::string& bytes : context.input(0).values<std::string>()) {
    bytes.copy(end, length);
    end += length;
  }
  const int width = SizeOf(dtype) / (IsComplex(dtype) ? 2 : 1);
  if (!context.attr("little_endian").boolean()) {
    for (char* number = begin; number < end; number += width) std::reverse(number, number + width);
  }
  if (dtype == DType::kBool) std::transform(begin, end, begin, [](char byte) { return byte != 0; });
  return OkStatus();
}

Status DecodeRaw(KernelContext& context) {
  const absl::Span<const std::string> strings = context.input(0).values<std::string>();
  const int64_t length = strings.empty() ? 0 : static_cast<int64_t>(strings[0].size());
  for (const std::string& bytes : strings) {
    GN_REQUIRE(bytes.size() == length, "strings of ", length, " and ", bytes.size(),
               " bytes must have one length");
  }
  const DType dtype = context.output_type(0);
  GN_REQUIRE(SizeOf(dtype) > 0 && length % SizeOf(dtype) == 0, length,
             " bytes are not a whole number of ", dtype);
  Shape shape = context.input(0).shape();
  shape.push_back(length / SizeOf(dtype));
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, shape));
  return CopyBytes(context);
}

Status DecodePaddedRaw(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  return CopyBytes(context);
}

// Consumes one field, up to the next delimiter.
StatusOr<std::string> TakeField(absl::string_view& record, char delimiter, bool has_quotes) {
  if (!has_quotes || record.empty() || record.front() != '"') {
    std::string field(record.substr(0, record.find(delimiter)));
    record.remove_prefix(field.size());
    const auto needs_quotes = [&](char byte) {
      return byte == '\r' || byte == '\n' || (byte == '"' && has_quotes);
    };
    GN_REQUIRE(std::ranges::none_of(field, needs_quotes),
               "a field without quotes holds a quote or a line break");
    return field;
  }
  std::string field;
  while (true) {
    const size_t end = record.find('"', 1);
    GN_REQUIRE(end != absl::string_view::npos, "a quoted field is not closed");
    field.append(record.data() + 1, end - 1);
    record.remove_prefix(end + 1);
    if (record.empty() || record.front() == delimiter) return field;
    GN_REQUIRE(record.front() == '"', "a quote inside a field must be doubled");
    field += '"';
  }
}

Status DecodeRecord(KernelContext& context, int64_t row, char delimiter) {
  absl::string_view record = context.input(0).data<std::string>()[row];
  const std::vector<int64_t>& selected = context.attr("select_cols").integers();
  const bool has_quotes = context.attr("use_quote_delim").boolean();
  const std::string& absent = context.attr("na_value").string();
  int output = 0;
  bool has_more = !record.empty();
  for (int64_t column = 0; has_more && (selected.empty() || output < selected.size()); ++column) {
    GN_ASSIGN_OR_RETURN(const std::string field, TakeField(record, delimiter, has_quotes));
    has_more = !record.empty();
    if (has_more) record.remove_prefix(1);
    if (!selected.empty() && selected[output] != column) continue;
    GN_REQUIRE(output < context.num_outputs(), "has more than ", output, " fields");
    if (field.empty() || field == absent) {
      GN_REQUIRE(context.input(1 + output).size() == 1, "field ", column,
                 " is missing, and has no default");
      CopyRange(context.input(1 + output), 0, context.output(output), row, 1);
    } else {
      GN_RETURN_IF_ERROR(ParseElement(field, context.output(output), row));
    }
    ++output;
  }
  GN_REQUIRE(output == context.num_outputs(), "has ", output, " fields, not ",
             context.num_outputs());
  return OkStatus();
}

Status DecodeCsv(KernelContext& context) {
  const std::string& delimiter = context.attr("field_delim").string();
  GN_REQUIRE(delimiter.size() == 1, "field_delim '", delimiter, "' must be one byte");
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  for (int64_t row = 0; row < context.input(0).size(); ++row) {
    GN_RETURN_IF_ERROR(WithContext(DecodeRecord(context, row, delimiter[0]), "record ", row));
  }
  return OkStatus();
}

}  // namespace

StatusOr<absl::string_view> StringInput(const KernelContext& context, int input) {
  const Tensor& tensor = context.input(input);
  GN_REQUIRE(tensor.rank() == 0, "input ", input, " must be one string, not ", tensor.ToString());
  return absl::string_view(*tensor.data<std::string>());
}

Status ParseElement(absl::string_view text, Tensor& to, int64_t index) {
  if (to.dtype() == DType::kString) {
    to.mutable_data<std::string>()[index] = std::string(text);
    return OkStatus();
  }
  return Dispatch<float, double, int32_t, int64_t, uint32_t, uint64_t>(
      to.dtype(), [&]<typename T>() {
        T* value = to.mutable_data<T>() + index;
        // The standard's parser is the quicker, but takes no spaces, plus signs or overflow.
        const auto [end, error] = std::from_chars(text.begin(), text.end(), *value);
        if (error == std::errc() && end == text.end()) return OkStatus();
        bool parsed = false;
        if constexpr (std::is_integral_v<T>) {
          parsed = absl::SimpleAtoi(text, value);
        } else if constexpr (std::is_same_v<T, float>) {
          parsed = absl::SimpleAtof(text, value);
        } else {
          parsed = absl::SimpleAtod(text, value);
        }
        GN_REQUIRE(parsed, "'", absl::CEscape(text.substr(0, 80)), "' is not a valid ", to.dtype());
        return OkStatus();
      });
}

void RegisterStringConversionKernels(KernelRegistry& kernels) {
  kernels.Add("AsString", AsString);
  kernels.Add("StringFormat", StringFormat);
  kernels.Add("StringToNumber", StringToNumber);
  kernels.Add("EncodeBase64", EncodeBase64);
  kernels.Add("DecodeBase64", DecodeBase64);
  kernels.Add("DecodeRaw", DecodeRaw);
  kernels.Add("DecodePaddedRaw", DecodePaddedRaw);
  kernels.Add("DecodeCSV", DecodeCsv);
}

}  // namespace grapnel
