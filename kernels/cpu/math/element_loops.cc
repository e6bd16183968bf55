#include "kernels/cpu/math/element_loops.h"

#include <algorithm>

#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/math/element_loop_table.h"

namespace grapnel {
namespace {

// A vector loop takes about this fraction of a scalar loop's time.
constexpr float kVectorCostRatio = 1.0f / 8;
// Cycles for an element, as of an exponential.
constexpr float kTypicalScalarCost = 30;

// The next type that holds every value of `dtype`; kInvalid where there is none.
DType Wider(DType dtype) {
  if (IsHalfWidth(dtype)) return DType::kFloat;
  if (dtype == DType::kFloat) return DType::kDouble;
  if (dtype == DType::kComplex64) return DType::kComplex128;
  if (!IsInteger(dtype) || SizeOf(dtype) == 8) return DType::kInvalid;
  return SizeOf(dtype) < 4 ? DType::kInt32 : DType::kInt64;
}

const ElementLoopTable& ScalarLoops() {
  static const ElementLoopTable* const kTable = [] {
    auto* table = new ElementLoopTable;
    AddArithmeticLoops(*table);
    AddFunctionLoops(*table);
    return table;
  }();
  return *kTable;
}

const ElementLoop* FindVectorMathLoop(ScalarFunction function, DType dtype) {
  static const ElementLoopTable* const kTable = [] {
    auto* table = new ElementLoopTable;
    AddVectorMathLoops(*table);
    return table;
  }();
  return HasAvx2() ? kTable->Find(function, dtype) : nullptr;
}

// The function's loop for doubles, where it has one, tells the result's type and the cost.
ElementLoop VectorLoop(ScalarFunction function, FlatLoop run) {
  const ElementLoop* twin = ScalarLoops().Find(function, DType::kDouble);
  return {run, DType::kFloat,
          twin && twin->result_type == DType::kBool ? DType::kBool : DType::kFloat,
          (twin ? twin->cost : kTypicalScalarCost) * kVectorCostRatio};
}

}  // namespace

void ElementLoopTable::AddLoop(ScalarFunction function, const ElementLoop& loop) {
  const auto index = static_cast<size_t>(function);
  if (index >= loops_.size()) loops_.resize(index + 1);
  loops_[index].push_back(loop);
}

const ElementLoop* ElementLoopTable::Find(ScalarFunction function, DType dtype) const {
  const auto index = static_cast<size_t>(function);
  if (index >= loops_.size()) return nullptr;
  const auto found = std::ranges::find(loops_[index], dtype, &ElementLoop::operand_type);
  return found == loops_[index].end() ? nullptr : &*found;
}

StatusOr<ElementLoop> FindElementLoop(ScalarFunction function, DType dtype) {
  const DType stored = StorageType(dtype);
  return FindNarrowestLoop(function,
                           IsInteger(stored) && SizeOf(stored) < 4 ? DType::kInt32 : dtype);
}

StatusOr<ElementLoop> FindNarrowestLoop(ScalarFunction function, DType dtype) {
  for (DType type = StorageType(dtype); type != DType::kInvalid; type = Wider(type)) {
    if (const FlatLoop vector = type == DType::kFloat ? FindFloatLoop(function) : nullptr) {
      return VectorLoop(function, vector);
    }
    if (const ElementLoop* loop = FindVectorMathLoop(function, type)) return *loop;
    if (const ElementLoop* loop = ScalarLoops().Find(function, type)) return *loop;
  }
  return Unimplemented("no kernel for ", dtype, " elements");
}

}  // namespace grapnel
