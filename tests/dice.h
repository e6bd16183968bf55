// The seeded choices that the generators of random graphs make.
#pragma once

#include <initializer_list>
#include <random>

namespace grapnel {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int Below(int n) { return static_cast<int>(random_() % n); }
  bool OneIn(int n) { return Below(n) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int>(choices.size()))];
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace grapnel
