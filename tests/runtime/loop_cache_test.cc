#include "runtime/loop_cache.h"

#include "tests/expect.h"

namespace grapnel {
namespace {

struct Nothing final : PackedWeight {
  int64_t byte_size() const override { return 0; }
};

TEST(LoopCache, PacksOnceWhatRepeatsAndThenLetsGo) {
  const Tensor same = RandomFloats({3}, 1), other = RandomFloats({3}, 1);
  int packs = 0;
  const auto get = [&](const Tensor& operand) {
    return LoopCache::Current()->Get(&packs, operand, [&]() -> std::unique_ptr<PackedWeight> {
      ++packs;
      return std::make_unique<Nothing>();
    });
  };
  {
    LoopCache outer;
    EXPECT_EQ(get(same), nullptr);
    EXPECT_FALSE(same.is_unique());
    const PackedWeight* packed = get(same);
    EXPECT_NE(packed, nullptr);
    {
      LoopCache inner;
      EXPECT_EQ(get(other), nullptr);
    }
    EXPECT_TRUE(other.is_unique());
    EXPECT_EQ(get(same), packed);
    EXPECT_EQ(get(other), nullptr);
    EXPECT_TRUE(same.is_unique());
    EXPECT_EQ(get(other), nullptr);
  }
  EXPECT_EQ(packs, 1);
  EXPECT_EQ(LoopCache::Current(), nullptr);
}

}  // namespace
}  // namespace grapnel
