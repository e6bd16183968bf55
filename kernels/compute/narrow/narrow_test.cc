#include <cmath>
#include <random>

#include "kernels/compute/narrow/narrow_gemm.h"
#include "kernels/compute/simd/float_loops.h"
#include "kernels/compute/simd/isa.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using Floats = std::vector<float>;

Floats Normal(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

double RelativeError(const Floats& actual, const Floats& expected) {
  double errors = 0, squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

struct Product {
  Floats Exact() const {
    Floats c(m * n);
    for (int64_t i = 0; i < m * n; ++i) {
      const float *row = a.data() + i / n * k, *column = b.data() + i % n;
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += double{row[j]} * column[j * n];
      c[i] = sum;
    }
    return c;
  }

  StatusOr<Tensor> Pack(DType dtype) const {
    ThreadPool pool(2);
    return NarrowMatrix::Pack(dtype, {b.data(), n, 1}, k, n, pool);
  }

  // The result overwrites `residual`, as it may in a step.
  Floats Narrow(DType dtype, const NarrowLoops& loops, int threads = 1, Epilogue epilogue = {},
                Floats residual = {}) const {
    const Tensor packed = *Pack(dtype);
    ThreadPool pool(threads);
    const Cancellation cancellation;
    if (!residual.empty()) epilogue.residual = residual.data();
    residual.resize(m * n, NAN);
    EXPECT_TRUE(
        Multiply(NarrowGemm{m, [&](int64_t i, float*) { return a.data() + i * k; },
                            *NarrowMatrix::Of(packed, k, n), loops, residual.data(), epilogue},
                 {&pool, &HeapAllocator(), &cancellation})
            .ok());
    return residual;
  }

  int64_t m, k, n;
  Floats a = Normal(m * k, 1), b = Normal(k * n, 2);
};

std::vector<Product> OddSizes() {
  return {{1, 1, 200}, {1, 300, 515}, {2, 48, 16},  {3, 63, 17},  {4, 64, 33},
          {5, 65, 47}, {7, 130, 50},  {13, 96, 97}, {150, 70, 9}, {140, 80, 260}};
}

TEST(NarrowGemm, IsNearTheExactProductWithItsEpilogue) {
  for (const Product& p : OddSizes()) {
    const Floats bias = Normal(p.n, 3), residual = Normal(p.m * p.n, 4);
    const Epilogue epilogue = {
        .bias = bias.data(),
        .activation = {Activation::kRelu, 0, FindFloatLoop(ScalarFunction::kRelu)}};
    Floats expected = p.Exact();
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] = std::max(expected[i] + bias[i % p.n] + residual[i], 0.0F);
    for (const auto& [dtype, bound] : {std::pair(DType::kInt8, 0.015), {DType::kBfloat16, 0.004}}) {
      for (const NarrowLoops* loops : NarrowLoopsFor(dtype)) {
        EXPECT_LT(RelativeError(p.Narrow(dtype, *loops, 2, epilogue, residual), expected), bound)
            << loops->name << " " << p.m << "x" << p.k << "x" << p.n;
      }
    }
  }
}

TEST(NarrowGemm, Int8GivesTheSameBitsOnEverySetAndThreadCount) {
  for (const Product& p : OddSizes()) {
    const Floats expected = p.Narrow(DType::kInt8, kBaselineInt8Loops);
    int threads = 0;
    for (const NarrowLoops* loops : NarrowLoopsFor(DType::kInt8))
      EXPECT_EQ(p.Narrow(DType::kInt8, *loops, ++threads), expected) << loops->name;
    const Tensor packed = *p.Pack(DType::kInt8);
    for (const Isa isa : SupportedIsas()) {
      const ScopedIsa narrower(isa);
      EXPECT_TRUE(p.Pack(DType::kInt8)->IdenticalTo(packed)) << NameOf(isa);
    }
  }
}

// A rotation turns one value into a whole block of ±127, where 16-bit sums would saturate first.
TEST(NarrowGemm, Int8DoesNotSaturate) {
  for (const float sign : {1.0F, -1.0F}) {
    Product p = {2, 256, 16, Floats(2 * 256), Floats(256 * 16)};
    for (int64_t j = 0; j < p.k; j += kRotatedBlock) {
      p.a[j] = p.a[p.k + j] = sign;
      std::fill_n(p.b.begin() + j * p.n, p.n, 1.0F);
    }
    for (const NarrowLoops* loops : NarrowLoopsFor(DType::kInt8))
      EXPECT_LT(RelativeError(p.Narrow(DType::kInt8, *loops), p.Exact()), 1e-6) << loops->name;
  }
}

TEST(NarrowGemm, Int8KeepsSmallValuesBesideAnOutlier) {
  Product p = {8, 256, 64};
  for (int64_t i = 0; i < p.m; ++i) p.a[i * p.k + 5] = 100;
  std::fill_n(p.b.begin() + 5 * p.n, p.n, 0.01F);
  // One scale for the row as it is would give 23%.
  EXPECT_LT(RelativeError(p.Narrow(DType::kInt8, kBaselineInt8Loops), p.Exact()), 0.02);
}

TEST(NarrowGemm, ARowDependsOnNoOtherAndShowsWhatIsNotFinite) {
  Product p = {5, 70, 20};
  p.a[p.k + 69] = NAN;
  p.a[2 * p.k + 3] = -INFINITY;
  std::fill_n(p.a.begin() + 3 * p.k, p.k, 0.0F);
  p.a[4 * p.k] = 1e30F;
  for (const DType dtype : {DType::kInt8, DType::kBfloat16}) {
    for (const NarrowLoops* loops : NarrowLoopsFor(dtype)) {
      const Floats all = p.Narrow(dtype, *loops);
      const Floats alone = Product{1, p.k, p.n}.Narrow(dtype, *loops);
      for (int64_t j = 0; j < p.n; ++j) {
        EXPECT_EQ(all[j], alone[j]);
        EXPECT_TRUE(std::isnan(all[p.n + j]));
        EXPECT_FALSE(std::isfinite(all[2 * p.n + j]));
        EXPECT_EQ(all[3 * p.n + j], 0);
        EXPECT_TRUE(std::isfinite(all[4 * p.n + j]));
      }
    }
  }
}

TEST(NarrowMatrix, IsTheSameFromATransposeAndRefusesWhatItCannotHold) {
  Product p = {1, 70, 37};
  Floats transposed(p.b.size());
  for (int64_t i = 0; i < p.k * p.n; ++i) transposed[i % p.n * p.k + i / p.n] = p.b[i];
  ThreadPool pool(1);
  const Tensor packed = *p.Pack(DType::kInt8);
  EXPECT_TRUE(NarrowMatrix::Pack(DType::kInt8, {transposed.data(), 1, p.k}, p.k, p.n, pool)
                  ->IdenticalTo(packed));
  EXPECT_FALSE(NarrowMatrix::Of(packed, p.k, 2 * p.n).ok());
  EXPECT_FALSE(NarrowMatrix::Of(packed, p.k, int64_t{1} << 60).ok());
  EXPECT_FALSE(p.Pack(DType::kHalf).ok());
  p.b[100] = INFINITY;
  EXPECT_FALSE(p.Pack(DType::kInt8).ok());
}

}  // namespace
}  // namespace grapnel
