#include "formats/example.h"

#include "formats/wire.h"

namespace grapnel {
namespace {

Status Malformed() { return InvalidArgument("the bytes are not a serialized Example"); }

// Most tags and lengths are one byte.
inline bool TakeVarint(absl::string_view& bytes, uint64_t& value) {
  if (!bytes.empty() && static_cast<uint8_t>(bytes.front()) < 0x80) {
    value = bytes.front();
    bytes.remove_prefix(1);
    return true;
  }
  const std::optional<uint64_t> taken = wire::TakeVarint(bytes);
  value = taken.value_or(0);
  return taken.has_value();
}

// Consumes a field. A number is given as its bytes, just as a packed list would hold it.
[[gnu::always_inline]] inline bool TakeField(absl::string_view& bytes, uint64_t& number,
                                             absl::string_view& payload) {
  uint64_t tag;
  if (!TakeVarint(bytes, tag)) return false;
  number = tag >> 3;
  const uint64_t wire_type = tag & 7;
  const char* start = bytes.data();
  uint64_t size = wire_type == 1 ? 8 : 4;
  if (wire_type != 1 && wire_type != 5 && (wire_type > 2 || !TakeVarint(bytes, size))) return false;
  if (wire_type == 0) {
    payload = absl::string_view(start, bytes.data() - start);
    return true;
  }
  if (size > bytes.size()) return false;
  payload = absl::string_view(bytes.data(), size);
  bytes.remove_prefix(size);
  return true;
}

template <typename Visitor>
Status ForEachField(absl::string_view message, const Visitor& visit) {
  while (!message.empty()) {
    uint64_t number;
    absl::string_view payload;
    if (!TakeField(message, number, payload)) return Malformed();
    GN_RETURN_IF_ERROR(visit(number, payload));
  }
  return OkStatus();
}

// Every repeated field of these messages has number 1.
template <typename Visitor>
Status ForEachElement(absl::string_view message, const Visitor& visit) {
  return ForEachField(message, [&](uint64_t number, absl::string_view payload) {
    return number == 1 ? visit(payload) : OkStatus();
  });
}

}  // namespace

StatusOr<std::vector<NamedFeature>> ReadFeatures(absl::string_view example, ExamplePart part) {
  std::vector<NamedFeature> features;
  constexpr size_t kUsualFeatures = 32;
  features.reserve(kUsualFeatures);
  const auto read_entry = [&](absl::string_view entry) {
    NamedFeature& feature = features.emplace_back();
    return ForEachField(entry, [&](uint64_t number, absl::string_view payload) {
      if (number == 1) feature.first = payload;
      if (number == 2) feature.second = payload;
      return OkStatus();
    });
  };
  GN_RETURN_IF_ERROR(ForEachField(example, [&](uint64_t number, absl::string_view map) {
    return number == static_cast<uint64_t>(part) ? ForEachElement(map, read_entry) : OkStatus();
  }));
  return features;
}

StatusOr<std::vector<absl::string_view>> ReadFeatureList(absl::string_view list) {
  std::vector<absl::string_view> features;
  GN_RETURN_IF_ERROR(ForEachElement(list, [&](absl::string_view feature) {
    features.push_back(feature);
    return OkStatus();
  }));
  return features;
}

StatusOr<bool> FeatureValues::Append(absl::string_view feature) {
  constexpr DType kTypeOfField[] = {DType::kString, DType::kFloat, DType::kInt64};
  bool has_list = false;
  GN_RETURN_IF_ERROR(ForEachField(feature, [&](uint64_t number, absl::string_view list) {
    if (number < 1 || number > std::size(kTypeOfField)) return OkStatus();
    GN_REQUIRE(kTypeOfField[number - 1] == dtype_, "holds ", kTypeOfField[number - 1], ", not ",
               dtype_);
    has_list = true;
    return AppendList(list);
  }));
  return has_list;
}

Status FeatureValues::AppendList(absl::string_view list) {
  return ForEachElement(list, [&](absl::string_view bytes) {
    if (dtype_ == DType::kString) {
      strings_.push_back(bytes);
    } else if (dtype_ == DType::kFloat) {
      if (bytes.size() % sizeof(float) != 0) return Malformed();
      numbers_.append(bytes.data(), bytes.size());
    } else {
      while (!bytes.empty()) {
        const std::optional<uint64_t> number = wire::TakeVarint(bytes);
        if (!number) return Malformed();
        numbers_.append(reinterpret_cast<const char*>(&*number), sizeof(*number));
      }
    }
    return OkStatus();
  });
}

int64_t FeatureValues::size() const {
  return static_cast<int64_t>(numbers_.empty() ? strings_.size()
                                               : numbers_.size() / SizeOf(dtype_));
}

StatusOr<Tensor> FeatureValues::ToVector(Allocator& allocator) const {
  GN_REQUIRE(dtype_ == DType::kString || dtype_ == DType::kFloat || dtype_ == DType::kInt64,
             "an Example cannot hold ", dtype_);
  GN_ASSIGN_OR_RETURN(Tensor vector, Tensor::Allocate(dtype_, {size()}, allocator));
  numbers_.copy(vector.mutable_data(), numbers_.size());
  for (size_t i = 0; i < strings_.size(); ++i) {
    vector.mutable_data<std::string>()[i] = std::string(strings_[i]);
  }
  return vector;
}

}  // namespace grapnel
