// Makes flat loops from functions of single elements.
#pragma once

#include <utility>
#include <vector>

#include "base/numeric_types.h"
#include "kernels/compute/simd/vectorized.h"
#include "kernels/cpu/math/element_loops.h"

namespace grapnel {

// Shorter runs are not worth setting vectors up for.
inline constexpr int64_t kLeastVectorized = 32;

template <typename T>
inline constexpr bool kIsVectorElement =
    (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) || std::is_same_v<T, Complex64>;

class ElementLoopTable {
 public:
  // Adds a loop for each type, with `kArity` operands of that type. `Body` is a lambda that
  // captures nothing.
  template <int kArity, typename... Types, typename Body>
  void Add(ScalarFunction function, float cost, Body /*body*/) {
    (AddForType<Types, Body, false>(function, cost, std::make_index_sequence<kArity>()), ...);
  }
  // The same for a body that vectorizes and is worth compiling for AVX2 too.
  template <int kArity, typename... Types, typename Body>
  void AddVectorized(ScalarFunction function, float cost, Body /*body*/) {
    (AddForType<Types, Body, kIsVectorElement<Types>>(function, cost,
                                                      std::make_index_sequence<kArity>()),
     ...);
  }
  [[gnu::noinline]] void AddLoop(ScalarFunction function, const ElementLoop& loop);

  // Null where there is no loop for exactly this type.
  const ElementLoop* Find(ScalarFunction function, DType dtype) const;

 private:
  template <typename T, typename Body, size_t... kIndices>
  static auto ElementAt(const Operand* operands, int64_t i) {
    return Body()(static_cast<const T*>(operands[kIndices].data)[i * operands[kIndices].step]...);
  }

  template <typename T, size_t kIndex>
  using Repeated = T;

  template <typename T, typename Body, bool kVectorizes, size_t... kIndices>
  void AddForType(ScalarFunction function, float cost,
                  std::index_sequence<kIndices...> /*indices*/) {
    using Result = decltype(ElementAt<T, Body, kIndices...>(nullptr, 0));
    static_assert(kDTypeOf<Result> != DType::kInvalid);
    const FlatLoop run = [](const Operand* operands, void* output, int64_t count) {
      if constexpr (kVectorizes) {
        if (count >= kLeastVectorized && HasAvx2()) {
          return RunWithAvx2([=] {
            MapOperands<Repeated<T, kIndices>...>(operands, static_cast<Result*>(output), count,
                                                  Body());
          });
        }
      }
      // A copy, which the stores below cannot alias.
      const Operand local[] = {operands[kIndices]...};
      for (int64_t i = 0; i < count; ++i) {
        static_cast<Result*>(output)[i] = ElementAt<T, Body, kIndices...>(local, i);
      }
    };
    AddLoop(function, {run, kDTypeOf<T>, kDTypeOf<Result>, cost});
  }

  std::vector<std::vector<ElementLoop>> loops_;  // By function.
};

void AddArithmeticLoops(ElementLoopTable& table);
void AddFunctionLoops(ElementLoopTable& table);
// Loops that need AVX2, and take the place of those above.
void AddVectorMathLoops(ElementLoopTable& table);

}  // namespace grapnel
