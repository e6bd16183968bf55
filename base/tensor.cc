#include "base/tensor.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "absl/strings/escaping.h"
#include "base/convert.h"
#include "base/kernel_scope.h"
#include "base/memory_charge.h"
#include "base/numeric_types.h"

namespace grapnel {
namespace {

// Constructs and destroys strings or objects inside heap bytes.
template <typename T>
class ElementBuffer final : public ChargedBuffer {
 public:
  explicit ElementBuffer(Buffer* bytes)
      : ChargedBuffer(bytes->data(), bytes->size()), bytes_(bytes) {
    std::uninitialized_default_construct_n(static_cast<T*>(data_), size_ / sizeof(T));
  }
  ~ElementBuffer() override {
    std::destroy_n(static_cast<T*>(data_), size_ / sizeof(T));
    bytes_->Unref();
  }

 private:
  int64_t OutsideBytes() const override {
    int64_t bytes = 0;
    if constexpr (std::is_same_v<T, std::string>) {
      for (const T& text : absl::Span(static_cast<const T*>(data_), size_ / sizeof(T))) {
        bytes += HeapBytesOf(text);
      }
    }
    return bytes;
  }

  Buffer* bytes_;
};

class AdoptedBuffer final : public ChargedBuffer {
 public:
  explicit AdoptedBuffer(std::string bytes)
      : ChargedBuffer(nullptr, bytes.size()), bytes_(std::move(bytes)) {
    data_ = bytes_.data();
  }

 private:
  int64_t OutsideBytes() const override { return HeapBytesOf(bytes_); }

  std::string bytes_;
};

// Has the running kernel, if there is one, count what it puts into the new buffer.
template <typename Charged, typename Contents>
Buffer* NewCharged(Contents contents) {
  KernelScope* scope = KernelScope::Current();
  const KernelScope::Entry uncounted(nullptr);  // A refusal now would lose `contents`.
  auto* buffer = new Charged(std::move(contents));
  if (scope) scope->CountLater(*buffer);
  return buffer;
}

// The bytes that a tensor needs, or -1 where it cannot exist.
int64_t BytesNeeded(DType dtype, int64_t elements, size_t rank) {
  int64_t bytes = 0;
  const int width = SizeOf(dtype);
  if (elements < 0 || width == 0 || rank > kMaxRank) return -1;
  return __builtin_mul_overflow(elements, width, &bytes) ? -1 : bytes;
}

Status ImpossibleTensor(DType dtype, DimSpan shape) {
  GN_REQUIRE(SizeOf(dtype) > 0, "tensors of ", dtype, " are not supported");
  GN_REQUIRE(shape.size() <= kMaxRank, "rank ", shape.size(), " is over the limit of ", kMaxRank);
  GN_REQUIRE(*std::min_element(shape.begin(), shape.end()) >= 0, "shape ", shape,
             " has a negative dimension");
  return InvalidArgument("the size of ", dtype, shape, " overflows");
}

// Out of line, so that the usual case is small enough to inline into every move of a tensor.
[[gnu::noinline]] void AssignOtherRank(DimSpan from, Shape& to) {
  if (to.empty() && from.size() <= to.capacity()) {
    for (const int64_t dim : from) to.push_back(dim);
    return;
  }
  const KernelScope::Entry uncounted(nullptr);  // Moving a tensor must not throw.
  to = Shape(from.begin(), from.end());
}

std::string ElementText(const Tensor& tensor, int64_t i) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) {
    constexpr size_t kMaxShown =
        4096;  // Escaping all of a huge one would take many times its size.
    const absl::string_view text = tensor.data<std::string>()[i];
    return Str("'", absl::CEscape(text.substr(0, kMaxShown)),
               text.size() > kMaxShown ? "'..." : "'");
  }
  if (IsObject(dtype)) {
    const ObjectPtr& object = tensor.data<ObjectPtr>()[i];
    return Str(object ? object->kind() : "nothing");
  }
  if (IsComplex(dtype)) {
    Complex128 value;
    ConvertElements(dtype, tensor.data() + i * SizeOf(dtype), DType::kComplex128, &value, 1);
    return Str("(", value.real(), ",", value.imag(), ")");
  }
  return IsFloating(dtype) ? Str(tensor.DoubleAt(i)) : Str(tensor.IntAt(i));
}

}  // namespace

Object::~Object() = default;

Tensor::Tensor(const Tensor& other) { *this = other; }
Tensor::Tensor(Tensor&& other) noexcept { *this = std::move(other); }
Tensor::~Tensor() { Reset(); }

Tensor& Tensor::operator=(const Tensor& other) {
  if (this == &other) return *this;
  if (other.buffer_) other.buffer_->Ref();
  // `other` may live inside the old buffer, so that goes last.
  Buffer* old = std::exchange(buffer_, other.buffer_);
  data_ = other.data_;
  size_ = other.size_;
  dtype_ = other.dtype_;
  Reshape(other.shape_);
  if (old) old->Unref();
  return *this;
}

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  if (this == &other) return *this;
  Buffer* old = std::exchange(buffer_, std::exchange(other.buffer_, nullptr));
  data_ = other.data_;
  size_ = std::exchange(other.size_, 0);
  dtype_ = std::exchange(other.dtype_, DType::kInvalid);
  Reshape(other.shape_);
  if (old) old->Unref();
  return *this;
}

void Tensor::Reset() {
  size_ = 0;
  dtype_ = DType::kInvalid;
  if (buffer_) std::exchange(buffer_, nullptr)->Unref();
}

void Tensor::Reshape(DimSpan shape) {
  if (shape.size() == shape_.size()) {
    int64_t* dims = shape_.data();
    for (const int64_t dim : shape) *dims++ = dim;
  } else {
    AssignOtherRank(shape, shape_);
  }
}

Status Tensor::Reallocate(DType dtype, DimSpan shape, Allocator& allocator) {
  Reset();
  const int64_t elements = NumElements(shape);
  const int64_t bytes = BytesNeeded(dtype, elements, shape.size());
  if (bytes < 0) return ImpossibleTensor(dtype, shape);
  Buffer* buffer = (IsPlain(dtype) ? allocator : HeapAllocator()).Allocate(bytes);
  if (!buffer) return WithContext(OutOfMemory(bytes), dtype, shape);
  if (dtype == DType::kString) buffer = NewCharged<ElementBuffer<std::string>>(buffer);
  if (IsObject(dtype)) {
    const KernelScope::Entry uncounted(nullptr);  // A refusal now would lose `buffer`.
    buffer = new ElementBuffer<ObjectPtr>(buffer);
  }
  buffer_ = buffer;
  data_ = buffer->data();
  size_ = elements;
  dtype_ = dtype;
  Reshape(shape);
  return OkStatus();
}

StatusOr<Tensor> Tensor::Allocate(DType dtype, DimSpan shape, Allocator& allocator) {
  Tensor tensor;
  GN_RETURN_IF_ERROR(tensor.Reallocate(dtype, shape, allocator));
  return tensor;
}

StatusOr<Tensor> Tensor::Zeros(DType dtype, DimSpan shape) {
  StatusOr<Tensor> tensor = Allocate(dtype, shape);
  if (tensor.ok() && IsPlain(dtype)) std::memset(tensor->data_, 0, tensor->byte_size());
  return tensor;
}

StatusOr<Tensor> Tensor::FromBytes(DType dtype, DimSpan shape, std::string bytes) {
  GN_REQUIRE(IsPlain(dtype), dtype, " elements cannot be read from raw bytes");
  const int64_t needed = BytesNeeded(dtype, NumElements(shape), shape.size());
  if (needed < 0) return ImpossibleTensor(dtype, shape);
  GN_REQUIRE(bytes.size() == needed, dtype, shape, " needs ", needed, " bytes, but has ",
             bytes.size());
  if (dtype == DType::kBool) {
    for (char& byte : bytes) byte = static_cast<char>(byte != 0);
  }
  Tensor tensor;
  tensor.buffer_ = NewCharged<AdoptedBuffer>(std::move(bytes));
  tensor.data_ = tensor.buffer_->data();
  tensor.size_ = NumElements(shape);
  tensor.dtype_ = dtype;
  tensor.Reshape(shape);
  return tensor;
}

Tensor Tensor::Filled(DType dtype, DimSpan shape, const void* values, size_t count) {
  Tensor tensor;
  if (!tensor.Reallocate(dtype, shape, HeapAllocator()).ok()) throw std::bad_alloc();
  CopyElements(dtype, values, tensor.data_, std::min<int64_t>(count, tensor.size_));
  return tensor;
}

int64_t Tensor::IntAt(int64_t index) const {
  if (dtype_ == DType::kInt32) return data<int32_t>()[index];
  if (dtype_ == DType::kInt64) return data<int64_t>()[index];
  int64_t value = 0;
  ConvertElements(dtype_, data() + index * SizeOf(dtype_), DType::kInt64, &value, 1);
  return value;
}

double Tensor::DoubleAt(int64_t index) const {
  if (dtype_ == DType::kFloat) return data<float>()[index];
  double value = 0;
  ConvertElements(dtype_, data() + index * SizeOf(dtype_), DType::kDouble, &value, 1);
  return value;
}

Dims Tensor::ToInts() const {
  Dims ints(size_);
  for (int64_t i = 0; i < size_; ++i) ints[i] = IntAt(i);
  return ints;
}

const ObjectPtr& Tensor::object() const {
  static const ObjectPtr kNone;
  return IsObject(dtype_) && size_ == 1 ? *data<ObjectPtr>() : kNone;
}

Tensor Tensor::View(DType dtype, DimSpan shape, int64_t byte_offset) const {
  Tensor view;
  if (buffer_) buffer_->Ref();
  view.buffer_ = buffer_;
  view.data_ = static_cast<char*>(data_) + byte_offset;
  view.size_ = NumElements(shape);
  view.dtype_ = dtype;
  view.Reshape(shape);
  return view;
}

Tensor Tensor::Rows(int64_t begin, int64_t end) const {
  Shape shape = shape_;
  shape[0] = end - begin;
  return View(dtype_, shape, begin * NumElements(DimSpan(shape_).subspan(1)) * SizeOf(dtype_));
}

StatusOr<Tensor> Tensor::Clone(Allocator& allocator) const {
  StatusOr<Tensor> copy = Allocate(dtype_, shape_, allocator);
  if (copy.ok()) CopyElements(dtype_, data_, copy->data_, size_);
  return copy;
}

bool Tensor::IdenticalTo(const Tensor& other) const {
  if (!valid() || !other.valid()) return valid() == other.valid();
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (data_ == other.data_ || size_ == 0) return true;
  if (dtype_ == DType::kString) return values<std::string>() == other.values<std::string>();
  if (IsObject(dtype_)) return values<ObjectPtr>() == other.values<ObjectPtr>();
  return std::memcmp(data_, other.data_, byte_size()) == 0;
}

uint64_t Tensor::Fingerprint() const {
  if (!valid()) return 0;
  uint64_t hash = XXH3_64bits_withSeed(shape_.data(), shape_.size() * sizeof(int64_t),
                                       static_cast<uint64_t>(dtype_));
  if (dtype_ != DType::kString) return XXH3_64bits_withSeed(data_, byte_size(), hash);
  for (const std::string& text : values<std::string>()) {
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  }
  return hash;
}

std::string Tensor::ToString(int max_values) const {
  if (!valid()) return "nothing";
  std::string text = Str(dtype_, shape_);
  if (max_values == 0) return text;
  text += '{';
  for (int64_t i = 0; i < std::min<int64_t>(size_, max_values); ++i) {
    text += Str(i ? ", " : "", ElementText(*this, i));
  }
  return text + (size_ > max_values ? ", ...}" : "}");
}

void CopyElements(DType dtype, const void* from, void* to, int64_t count) {
  if (dtype == DType::kString) {
    std::copy_n(static_cast<const std::string*>(from), count, static_cast<std::string*>(to));
  } else if (IsObject(dtype)) {
    std::copy_n(static_cast<const ObjectPtr*>(from), count, static_cast<ObjectPtr*>(to));
  } else if (count > 0) {
    std::memcpy(to, from, count * SizeOf(dtype));
  }
}

}  // namespace grapnel
