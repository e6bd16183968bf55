// Has the compiler vectorize plain loops for AVX2 too, and picks that copy where it can run.
// Neither copy fuses a multiply and an add, so both give the same bits.
//
// Include it before any other header: GCC inlines only between functions with the same options.
#pragma once

// Nothing here reads the floating-point flags. To keep them, GCC would leave every loop scalar that
// rounds to an integer or computes under a condition.
#ifndef __clang__
#pragma GCC optimize("no-trapping-math")
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/compute/simd/flat_loop.h"
#include "kernels/compute/simd/isa.h"

namespace grapnel {

inline bool HasAvx2() { return ActiveIsa() >= Isa::kAvx2; }

// Only what is inlined here uses AVX2, so the linker cannot give a wider copy to other callers.
template <typename Body>
[[gnu::target("avx2"), gnu::flatten]] void RunWithAvx2(Body body) {
  body();
}

// `body` should capture by value what its loops read: a store might alias a reference.
template <typename Body>
void Vectorized(Body body) {
  HasAvx2() ? RunWithAvx2(body) : body();
}

// Reads an operand a block at a time. A repeated element is written out once, so that one loop
// serves every way of broadcasting.
template <typename T>
class OperandBlocks {
 public:
  static constexpr int64_t kSize = 256;

  [[gnu::noinline]] OperandBlocks(const Operand& operand, int64_t count)
      : data_(static_cast<const T*>(operand.data)), step_(operand.step) {
    if (step_ == 0) std::fill_n(repeated_, std::min(count, kSize), *data_);
  }

  const T* At(int64_t first) const { return step_ ? data_ + first : repeated_; }

 private:
  const T* data_;
  int64_t step_;
  alignas(32) T repeated_[kSize];
};

template <typename Out, typename Body, typename... In>
void MapBlock(Out* out, int64_t count, Body body, const In*... in) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) out[i] = body(in[i]...);
}

// A FlatLoop's work, in a form that vectorizes: out[i] = body(operands[i]...), of types `In`.
template <typename... In, typename Out, typename Body>
void MapOperands(const Operand* operands, Out* out, int64_t count, Body body) {
  const auto map = [=](const OperandBlocks<In>&... blocks) {
    constexpr int64_t kSize = OperandBlocks<Out>::kSize;
    for (int64_t first = 0; first < count; first += kSize) {
      MapBlock(out + first, std::min(count - first, kSize), body, blocks.At(first)...);
    }
  };
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    map(OperandBlocks<In>(operands[kIndices], count)...);
  }(std::index_sequence_for<In...>());
}

}  // namespace grapnel
