#include "grappler/example_values.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/convert.h"
#include "base/kernel_scope.h"
#include "formats/image.h"
#include "formats/wire.h"
#include "graph/checked_names.h"
#include "graph/interfaces/indexing.h"
#include "grappler/example_records.h"
#include "ops/math/scalar_op.h"

namespace grapnel {
namespace {

// Numbers in [low, high), or exactly `low` where the two are equal.
struct Range {
  double low;
  double high;
  bool is_integral;
  std::string description;
};

Range Exactly(double value, absl::string_view meaning) {
  return {value, value, false, Str("the value ", value, meaning.empty() ? "" : " as ", meaning)};
}

bool Mentions(absl::string_view name, std::initializer_list<absl::string_view> words) {
  const std::string lower = absl::AsciiStrToLower(name);
  return std::ranges::any_of(words, [&](auto word) { return absl::StrContains(lower, word); });
}

// What the reader takes this input as indices into: nothing where it does not, and kUnknownDim
// where that size is unknown.
std::optional<int64_t> IndexBound(const Reader& reader) {
  const Indexing* indexing = reader.node->As<Indexing>();
  if (!indexing || indexing->input != reader.input) return std::nullopt;
  const ValueInfo& table = reader.info(0);
  const auto scalar = [&reader](int input, int64_t otherwise) {
    const Tensor& value = reader.info(input).constant;
    return value.size() == 1 && IsInteger(value.dtype()) ? value.IntAt(0) : otherwise;
  };
  switch (indexing->bound) {
    case Indexing::kDepth:
      return scalar(1, kUnknownDim);
    case Indexing::kGatheredAxis:
      return table.shape.dim(scalar(2, 0));
    case Indexing::kLastAxis:
      return table.shape.dim(-1);
    case Indexing::kVariableRows:
      return table.held_shapes.empty() ? kUnknownDim : table.held_shapes[0].dim(0);
    case Indexing::kUnknown:
      break;
  }
  return kUnknownDim;
}

bool TakesDivisor(const Reader& reader) {
  return reader.input == 1 && HasScalarProperty(*reader.node, ScalarOp::kIntegerDivision);
}

std::optional<Range> IndexRange(absl::Span<const Reader> readers) {
  std::optional<int64_t> smallest;
  for (const Reader& reader : readers) {
    const std::optional<int64_t> bound = IndexBound(reader);
    if (!bound) continue;
    // An unknown size gives way to a known one: it is most often a part of the same table.
    if (!smallest || *smallest <= 0 || (*bound > 0 && *bound < *smallest)) smallest = bound;
  }
  if (!smallest) return std::nullopt;
  if (*smallest <= 0) return Exactly(0, "an index");
  return Range{0, static_cast<double>(*smallest), true, Str("random indices below ", *smallest)};
}

Range IntegerRange(const ExampleRequest& request) {
  const auto is_read_by = [&request](absl::string_view op, int input) {
    return std::ranges::any_of(request.readers, [&](const Reader& reader) {
      return reader.input == input && reader.node->Is(op);
    });
  };
  if ((request.shape.size() <= 1 && Mentions(request.name, {"len", "steps"})) ||
      Mentions(request.name, {"length"}) || is_read_by("ReverseSequence"_op, 1)) {
    return Exactly(request.sequence_length, "a length");
  }
  if (Mentions(request.name, {"batch_size", "batchsize"})) return Exactly(request.batch, "a size");
  if (std::ranges::any_of(request.readers, TakesSparseIndices) ||
      Mentions(request.name, {"indices"}))
    return Exactly(0, "an index");
  if (request.shape.empty() || Mentions(request.name, {"shape", "size", "mask"}) ||
      is_read_by("Reshape"_op, 1) || is_read_by("Fill"_op, 0) || is_read_by("Tile"_op, 1)) {
    return Exactly(1, "");
  }
  if (std::ranges::any_of(request.readers, TakesDivisor)) {
    return {1, 3, true, "random ones and twos, as divisors"};
  }
  if (StorageType(request.dtype) == DType::kUint8) return {0, 256, true, "random bytes"};
  return {0, 2, true, "random zeros and ones"};
}

Range RangeFor(const ExampleRequest& request) {
  const bool is_scalar = request.shape.empty();
  if (request.dtype == DType::kBool) {
    // A flag is most often `is_training`, and anything larger a mask.
    return is_scalar || Mentions(request.name, {"train"}) ? Range{0, 0, true, "false"}
                                                          : Range{1, 1, true, "true"};
  }
  if (const std::optional<Range> indices = IndexRange(request.readers)) return *indices;
  if (IsInteger(StorageType(request.dtype))) return IntegerRange(request);
  if (is_scalar && Mentions(request.name, {"keep"})) return Exactly(1, "a keep probability");
  if (is_scalar && Mentions(request.name, {"learning", "lr"})) return Exactly(1e-3, "a step size");
  if (is_scalar && Mentions(request.name, {"size"})) return Exactly(32, "a size");
  // A scalar is a rate or a threshold, whose extremes can make a step trivial or endless.
  if (is_scalar) return Exactly(0.5, "");
  return {0, 1, false, "random values in [0, 1)"};
}

StatusOr<Example> MakeNumbers(const ExampleRequest& request, Range range) {
  std::vector<uint32_t> words(request.name.begin(), request.name.end());
  words.insert(words.end(),
               {static_cast<uint32_t>(request.seed), static_cast<uint32_t>(request.seed >> 32)});
  std::seed_seq seeds(words.begin(), words.end());
  std::mt19937 random(seeds);

  const DType storage = StorageType(request.dtype);
  if (IsInteger(storage) && range.high > range.low) {
    const int bits = 8 * SizeOf(storage) - !IsUnsigned(storage);
    range.high = std::min(range.high, std::ldexp(1.0, bits));
  }
  GN_ASSIGN_OR_RETURN(Tensor value, Tensor::Allocate(request.dtype, request.shape));
  constexpr int64_t kChunk = 1024;
  double numbers[kChunk];
  for (int64_t at = 0; at < value.size(); at += kChunk) {
    const int64_t count = std::min(kChunk, value.size() - at);
    for (int64_t i = 0; i < count; ++i) {
      // Of 24 bits, so that it stays below 1 as a float.
      const double number = range.low + (range.high - range.low) * (random() >> 8) * 0x1p-24;
      numbers[i] = range.is_integral ? std::floor(number) : number;
    }
    ConvertElements(DType::kDouble, numbers, storage, value.mutable_data() + at * SizeOf(storage),
                    count);
  }
  return Example{std::move(value), range.description, /*is_random=*/range.high > range.low};
}

StatusOr<Example> MakeKeys(const ExampleRequest& request) {
  const Tensor& vocabulary = request.vocabulary;
  ExampleRequest places = request;
  places.dtype = DType::kInt64;
  GN_ASSIGN_OR_RETURN(const Example chosen,
                      MakeNumbers(places, {0, static_cast<double>(vocabulary.size()), true}));
  const DType dtype = vocabulary.dtype();
  GN_ASSIGN_OR_RETURN(Tensor keys, Tensor::Allocate(dtype, request.shape));
  for (int64_t i = 0; i < keys.size(); ++i) {
    CopyElements(dtype, vocabulary.data() + chosen.value.data<int64_t>()[i] * SizeOf(dtype),
                 keys.mutable_data() + i * SizeOf(dtype), 1);
  }
  if (dtype != request.dtype) {
    GN_ASSIGN_OR_RETURN(keys, Convert(keys, request.dtype));
  }
  return Example{std::move(keys), Str("random keys of a table of ", vocabulary.size()),
                 /*is_random=*/true};
}

// One second of a sawtooth wave, as 16-bit samples of one channel.
std::string WavFile() {
  constexpr uint32_t kRate = 16000;
  constexpr uint32_t kFormatBytes = 16;
  constexpr uint32_t kPcmAndOneChannel = 1 | 1 << 16;
  constexpr uint32_t kBytesAndBitsPerSample = 2 | 16 << 16;
  std::string body = "WAVEfmt ";
  for (const uint32_t word :
       {kFormatBytes, kPcmAndOneChannel, kRate, 2 * kRate, kBytesAndBitsPerSample}) {
    wire::AppendFixed32(body, word);
  }
  wire::AppendFixed32(body += "data", 2 * kRate);
  for (uint32_t i = 0; i < kRate; ++i) body += {'\0', static_cast<char>(i % 64)};
  std::string file = "RIFF";
  wire::AppendFixed32(file, body.size());
  return file + body;
}

StatusOr<Example> Repeated(const ExampleRequest& request, const std::string& text,
                           std::string description) {
  GN_ASSIGN_OR_RETURN(Tensor value, Tensor::Allocate(DType::kString, request.shape));
  GN_RETURN_IF_ERROR(FillStrings(value, 0, text));
  return Example{std::move(value), std::move(description)};
}

StatusOr<Example> MakeStrings(const ExampleRequest& request) {
  const absl::string_view image = request.image_file;
  std::vector<Reader> parsers;
  for (const Reader& reader : request.readers) {
    if (reader.node->Is("DecodeBase64"_op)) {
      return Repeated(request, absl::WebSafeBase64Escape(image),
                      image.empty() ? "no text" : "an image file in base 64");
    }
    if (reader.node->Is("DecodeWav"_op)) {
      return Repeated(request, WavFile(), "a WAV file of one second");
    }
    if (reader.input == 0 && reader.node->Has(kParsesExamples)) parsers.push_back(reader);
  }
  if (!parsers.empty()) {
    const ExampleRecord record = MakeExampleRecord(parsers, request.open_size, image);
    GN_ASSIGN_OR_RETURN(Example example, Repeated(request, record.bytes, record.description));
    example.has_open_size = record.has_steps;
    return example;
  }
  if (request.vocabulary.dtype() == DType::kString) return MakeKeys(request);
  if (!image.empty()) return Repeated(request, std::string(image), "an image file");
  return Repeated(request, "1", "the text \"1\"");  // It is a word, a number and a CSV field.
}

}  // namespace

StatusOr<std::string> ExampleImageFile(const Module& module, int64_t side) {
  std::vector<const Graph*> graphs = {&module.graph};
  for (const auto& [name, function] : module.functions) graphs.push_back(&function->body);
  bool decodes = false, needs_png = false;
  for (const Graph* graph : graphs) {
    for (const NodeId id : graph->NodeIds()) {
      const Node& node = graph->node(id);
      if (!node.Has(kDecodesImage)) continue;
      decodes = true;
      // Any decoder takes any format, but a JPEG file has no alpha channel to give.
      needs_png |=
          node.attrs["channels"_attr].integer() == 2 || node.attrs["channels"_attr].integer() == 4;
    }
  }
  if (!decodes) return "";
  GN_ASSIGN_OR_RETURN(const Example image, MakeExample({"image", DType::kUint8, {side, side, 3}}));
  return needs_png ? EncodePng(image.value, /*compression=*/-1) : EncodeJpeg(image.value, {});
}

StatusOr<Example> MakeExample(const ExampleRequest& request) {
  GN_REQUIRE(SizeOf(request.dtype) > 0 && !IsObject(request.dtype), "no ", request.dtype,
             " value can be made up");
  if (request.dtype == DType::kString) return MakeStrings(request);
  // A table's keys must also suit whatever else reads them as indices.
  if (IsInteger(request.vocabulary.dtype()) && !IndexRange(request.readers)) {
    return MakeKeys(request);
  }
  return MakeNumbers(request, RangeFor(request));
}

}  // namespace grapnel
