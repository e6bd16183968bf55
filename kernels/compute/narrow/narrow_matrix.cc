#include "kernels/compute/narrow/narrow_matrix.h"

#include <cpuid.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/compute/dense/pack.h"
#include "kernels/compute/dense/partition.h"
#include "kernels/compute/simd/isa.h"

namespace grapnel {
namespace {

// So many products of 127 by 127 fit in an int32.
constexpr int64_t kMaxInt8Depth = 128 << 10;

// GCC's and Clang's __builtin_cpu_supports do not both know it.
bool HasAvxVnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && eax >= 1 &&
         __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}

Status CheckSizes(DType dtype, int64_t rows, int64_t columns) {
  GN_REQUIRE(dtype == DType::kInt8 || dtype == DType::kBfloat16, "cannot pack weights as ", dtype);
  GN_REQUIRE(rows > 0 && columns > 0, "the weights are empty");
  GN_REQUIRE(dtype != DType::kInt8 || rows <= kMaxInt8Depth, "a sum of ", rows,
             " products may overflow");
  return OkStatus();
}

// Fixed, but without a pattern: or a rotation would gather the mean of its block in one value.
float SignAt(int64_t index) {
  uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits >> 63 ? -1 : 1;
}

// In the same order whichever way the matrix lies.
std::vector<float> SquaresOfRows(MatrixView matrix, int64_t rows, int64_t columns,
                                 ThreadPool& pool) {
  constexpr int64_t kRowsAtOnce = 256, kChains = 16;
  std::vector<float> squares(rows);
  pool.Run(CeilDiv(rows, kRowsAtOnce), [&](int64_t block, int) {
    const int64_t first = block * kRowsAtOnce, count = std::min(kRowsAtOnce, rows - first);
    float sums[kChains][kRowsAtOnce] = {};
    if (matrix.column_stride == 1) {
      for (int64_t i = 0; i < count; ++i) {
        const float* row = From(matrix, first + i, 0).data;
        float chains[kChains] = {};
        int64_t j = 0;
        for (; j + kChains <= columns; j += kChains) {
          for (int c = 0; c < kChains; ++c) chains[c] += row[j + c] * row[j + c];
        }
        for (int c = 0; c < kChains; ++c)
          sums[c][i] = chains[c] + (j + c < columns ? row[j + c] * row[j + c] : 0);
      }
    } else {
      for (int64_t j = 0; j < columns; ++j) {
        const float* column = From(matrix, first, j).data;
        for (int64_t i = 0; i < count; ++i) {
          const float value = column[i * matrix.row_stride];
          sums[j % kChains][i] += value * value;
        }
      }
    }
    for (const auto& chain : sums) {
      for (int64_t i = 0; i < count; ++i) squares[first + i] += chain[i];
    }
  });
  return squares;
}

// For the first `rows` channels. Each includes what makes its block's rotation keep lengths.
Status ChooseFactors(MatrixView matrix, int64_t rows, int64_t columns, ThreadPool& pool,
                     float* left, float* right) {
  constexpr float kLeastFactor = 0x1p-20F;
  const std::vector<float> squares = SquaresOfRows(matrix, rows, columns, pool);
  GN_REQUIRE(std::ranges::all_of(squares, [](float sum) { return std::isfinite(sum); }),
             "a weight is too large, or is not a number");
  const float largest = std::ranges::max(squares);
  for (int64_t i = 0; i < rows; ++i) {
    const float factor =
        largest > 0 ? std::max(std::sqrt(std::sqrt(squares[i] / largest)), kLeastFactor) : 1;
    const float block = i < rows / kRotatedBlock * kRotatedBlock ? kRotatedBlock : kDepthUnit;
    const float unit = SignAt(i) / std::sqrt(block);
    left[i] = unit * factor;
    right[i] = unit / factor;
  }
  return OkStatus();
}

void PlaceInPanel(const char* words, int64_t count, float scale, bool is_int8, char* column) {
  int32_t offset = 0;
  for (int64_t i = 0; is_int8 && i < 4 * count; ++i) offset += static_cast<int8_t>(words[i]);
  offset *= -128;
  std::memcpy(column + kScaleLine * kLineBytes, &scale, 4);
  std::memcpy(column + kOffsetLine * kLineBytes, &offset, 4);
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(column + (kHeaderLines + i) * kLineBytes, words + 4 * i, 4);
}

}  // namespace

std::vector<const NarrowLoops*> NarrowLoopsFor(DType dtype) {
  static const bool has_avx_vnni = HasAvxVnni();
  const bool is_int8 = dtype == DType::kInt8;
  std::vector loops = {is_int8 ? &kBaselineInt8Loops : &kBaselineBfloat16Loops};
  if (ActiveIsa() < Isa::kAvx2) return loops;
  loops.push_back(is_int8 ? &kAvx2Int8Loops : &kAvx2Bfloat16Loops);
  if (is_int8 && has_avx_vnni) loops.push_back(&kAvxVnniLoops);
  if (ActiveIsa() < Isa::kAvx512) return loops;
  loops.push_back(is_int8 ? &kAvx512Int8Loops : &kAvx512Bfloat16Loops);
  if (is_int8 && __builtin_cpu_supports("avx512vnni")) loops.push_back(&kAvx512VnniLoops);
  if (!is_int8 && __builtin_cpu_supports("avx512bf16")) loops.push_back(&kAvx512Bf16Loops);
  return loops;
}

int64_t NarrowMatrix::depth() const { return RoundUp(rows_, kDepthUnit); }

int64_t NarrowMatrix::PanelOffset(int64_t index) const {
  return (dtype_ == DType::kInt8 ? depth() * sizeof(float) : 0) + index * panel_stride();
}

int64_t NarrowMatrix::byte_size() const { return PanelOffset(CeilDiv(columns_, kPanelColumns)); }

StatusOr<NarrowMatrix> NarrowMatrix::Of(const Tensor& packed, int64_t rows, int64_t columns) {
  GN_RETURN_IF_ERROR(CheckSizes(packed.dtype(), rows, columns));
  NarrowMatrix matrix(packed.dtype(), rows, columns);
  matrix.data_ = packed.data();
  GN_REQUIRE(columns <= packed.size() / rows && packed.byte_size() == matrix.byte_size(),
             packed.ToString(), " is not a packed matrix of ", rows, " by ", columns);
  return matrix;
}

StatusOr<Tensor> NarrowMatrix::Pack(DType dtype, MatrixView matrix, int64_t rows, int64_t columns,
                                    ThreadPool& pool) {
  GN_RETURN_IF_ERROR(CheckSizes(dtype, rows, columns));
  const NarrowMatrix layout(dtype, rows, columns);
  const bool is_int8 = dtype == DType::kInt8;
  const int64_t depth = layout.depth();
  GN_ASSIGN_OR_RETURN(Tensor packed, Tensor::Allocate(dtype, {layout.byte_size() / kLineBytes,
                                                              kLineBytes / SizeOf(dtype)}));
  char* const data = packed.mutable_data();
  std::vector<float> factors(depth);
  if (is_int8) {
    std::memset(data, 0, layout.PanelOffset(0));
    GN_RETURN_IF_ERROR(
        ChooseFactors(matrix, rows, columns, pool, packed.mutable_data<float>(), factors.data()));
  }
  // For each worker, a panel's columns and then the words of one.
  const int64_t stride = depth + kDepthUnit;
  GN_ASSIGN_OR_RETURN(Tensor scratch,
                      Tensor::Allocate(DType::kFloat, {pool.size(), kPanelColumns + 1, stride}));
  const NarrowLoops& loops = *NarrowLoopsFor(dtype).back();
  const MatrixView transposed = {matrix.data, matrix.column_stride, matrix.row_stride};
  pool.Run(CeilDiv(columns, kPanelColumns), [&](int64_t index, int worker) {
    float* const copies = scratch.mutable_data<float>() + worker * (kPanelColumns + 1) * stride;
    char* const words = reinterpret_cast<char*>(copies + kPanelColumns * stride);
    char* const panel = data + layout.PanelOffset(index);
    const int64_t first = index * kPanelColumns;
    const int64_t width = std::min<int64_t>(kPanelColumns, columns - first);
    if (width < kPanelColumns) std::memset(panel, 0, layout.panel_stride());
    CopyToRowMajor(ActiveMicrokernels(), From(transposed, first, 0), width, rows, copies, stride);
    for (int64_t j = 0; j < width; ++j) {
      float* const column = copies + j * stride;
      const float scale = loops.encode(column, rows, factors.data(), column, words);
      PlaceInPanel(words, layout.words(), scale, is_int8, panel + 4 * j);
    }
  });
  return packed;
}

}  // namespace grapnel
