// Kernels that make, fill and query lookup tables.
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/storage_key.h"
#include "kernels/cpu/bound_kernel.h"
#include "kernels/cpu/io/file_reader.h"
#include "kernels/cpu/state/lookup_table.h"
#include "kernels/cpu/text/string_support.h"
#include "runtime/handles.h"
#include "runtime/resources.h"

namespace grapnel {
namespace {

StatusOr<ObjectPtr> NewTable(const KernelContext& context, bool is_mutable) {
  LookupTable::Spec spec{context.attr("key_dtype").type(), context.attr("value_dtype").type()};
  if (IsObject(spec.key_type) || IsObject(spec.value_type)) {
    return Unimplemented("no table maps ", spec.key_type, " to ", spec.value_type);
  }
  spec.is_mutable = is_mutable;
  if (context.node().spec->FindAttr("value_shape")) {
    const PartialShape& shape = context.attr("value_shape").shape();
    GN_REQUIRE(shape.num_elements() >= 0, "value_shape ", shape, " must be known");
    spec.value_shape = shape.dims();
  }
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& key = context.input(i);
    GN_REQUIRE(key.size() > 0 && key.shape() == context.input(0).shape(),
               "the empty and deleted keys must have one shape, with elements, unlike ",
               key.shape());
    GN_REQUIRE(i == 0 || !key.IdenticalTo(context.input(0)),
               "the empty and deleted keys are equal");
    spec.key_shape = key.shape();
    GN_ASSIGN_OR_RETURN(spec.reserved_keys.emplace_back(), key.Clone());
  }
  return std::make_shared<LookupTable>(std::move(spec));
}

Status AnonymousTable(KernelContext& context, bool is_mutable) {
  GN_ASSIGN_OR_RETURN(ObjectPtr table, NewTable(context, is_mutable));
  SetHandleOutput(context, 0, std::move(table));
  return OkStatus();
}

template <bool kIsMutable>
class NamedTable final : public Kernel {
 public:
  explicit NamedTable(const KernelSetup& setup)
      : resources_(setup.resources), key_("table/" + StorageKey(setup.node)) {}

  static KernelOr Make(const KernelSetup& setup) { return std::make_unique<NamedTable>(setup); }

  Status Compute(KernelContext& context) const override {
    GN_ASSIGN_OR_RETURN(ObjectPtr table, resources_.FindOrCreate(
                                             key_, [&] { return NewTable(context, kIsMutable); }));
    SetHandleOutput(context, 0, std::move(table));
    return OkStatus();
  }

 private:
  ResourceManager& resources_;
  const std::string key_;
};

template <Status (*kUse)(KernelContext&, LookupTable&)>
Status WithTable(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(LookupTable* const table, HandleInput<LookupTable>(context, 0));
  return kUse(context, *table);
}

Status Find(KernelContext& context, LookupTable& table) {
  GN_ASSIGN_OR_RETURN(context.output(0), table.Find(context.input(1), context.input(2),
                                                    context.allocator(), context.pool()));
  return OkStatus();
}

Status Size(KernelContext& context, LookupTable& table) {
  context.output(0) = Tensor::Scalar(table.size());
  return OkStatus();
}

Status Insert(KernelContext& context, LookupTable& table) {
  return table.Insert(context.input(1), context.input(2));
}

Status Remove(KernelContext& context, LookupTable& table) { return table.Remove(context.input(1)); }

Status Import(KernelContext& context, LookupTable& table) {
  return table.Import(context.input(1), context.input(2));
}

Status Export(KernelContext& context, LookupTable& table) {
  const LookupTable::Spec& spec = table.spec();
  GN_REQUIRE(context.output_type(0) == spec.key_type && context.output_type(1) == spec.value_type,
             "the table maps ", spec.key_type, " to ", spec.value_type);
  return table.Export(context.output(0), context.output(1));
}

// One part of each line: the field with that number, or one of the two below.
StatusOr<Tensor> ReadColumn(const KernelContext& context, absl::Span<const absl::string_view> lines,
                            int64_t column, DType dtype) {
  constexpr int64_t kLineNumber = -1;
  constexpr int64_t kWholeLine = -2;
  const std::string& delimiter = context.attr("delimiter").string();
  GN_REQUIRE(delimiter.size() == 1, "delimiter '", delimiter, "' must be one byte");
  GN_REQUIRE(column >= kWholeLine && (column != kLineNumber || dtype == DType::kInt64), "column ",
             column, " cannot be read as ", dtype);
  const uint64_t offset = context.attr("offset").integer();
  GN_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(dtype, {static_cast<int64_t>(lines.size())}));
  for (int64_t i = 0; i < result.size(); ++i) {
    absl::string_view text = absl::StripSuffix(lines[i], "\r");
    GN_REQUIRE(!text.empty(), "line ", i + 1, " is empty");
    if (column >= 0) {
      const std::vector<absl::string_view> fields = absl::StrSplit(text, delimiter[0]);
      GN_REQUIRE(column < fields.size(), "line ", i + 1, " has no column ", column);
      text = fields[column];
    }
    if (column == kLineNumber) {
      result.mutable_data<uint64_t>()[i] = i + offset;
    } else {
      GN_RETURN_IF_ERROR(WithContext(ParseElement(text, result, i), "line ", i + 1));
    }
  }
  return result;
}

Status ImportLines(const KernelContext& context, absl::string_view text, LookupTable& table) {
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  if (const int64_t wanted = context.attr("vocab_size").integer(); wanted >= 0) {
    GN_REQUIRE(wanted <= lines.size(), "has ", lines.size(), " lines, but vocab_size is ", wanted);
    lines.resize(wanted);
  }
  GN_ASSIGN_OR_RETURN(
      const Tensor keys,
      ReadColumn(context, lines, context.attr("key_index").integer(), table.spec().key_type));
  GN_ASSIGN_OR_RETURN(
      const Tensor values,
      ReadColumn(context, lines, context.attr("value_index").integer(), table.spec().value_type));
  return table.Import(keys, values);
}

Status ImportTextFile(KernelContext& context, const FileReader& files) {
  GN_ASSIGN_OR_RETURN(LookupTable* const table, HandleInput<LookupTable>(context, 0));
  GN_ASSIGN_OR_RETURN(const absl::string_view path, StringInput(context, 1));
  GN_ASSIGN_OR_RETURN(const std::string text, files.Read(std::string(path)));
  return WithContext(ImportLines(context, text, *table), path);
}

}  // namespace

void RegisterLookupKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, auto kernel) {
    for (const char* version : {"", "V2"}) kernels.Add(Str(op, version), kernel);
  };
  add("HashTable", NamedTable</*kIsMutable=*/false>::Make);
  kernels.Add("AnonymousHashTable", Bound<AnonymousTable, /*is_mutable=*/false>);
  for (const char* op :
       {"MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"}) {
    add(op, NamedTable</*kIsMutable=*/true>::Make);
    kernels.Add(Str("Anonymous", op), Bound<AnonymousTable, /*is_mutable=*/true>);
  }
  add("LookupTableFind", WithTable<Find>);
  add("LookupTableSize", WithTable<Size>);
  add("LookupTableExport", WithTable<Export>);
  add("LookupTableInsert", WithTable<Insert>);
  add("LookupTableImport", WithTable<Import>);
  add("InitializeTable", WithTable<Import>);
  add("InitializeTableFromTextFile", WithFileReader<ImportTextFile>);
  kernels.Add("LookupTableRemoveV2", WithTable<Remove>);
}

}  // namespace grapnel
