// The hash of tables whose keys come from a model's inputs.
#pragma once

#include <xxhash.h>

#include <cstdint>
#include <cstring>

#include "absl/strings/string_view.h"

namespace grapnel {

// It differs from process to process, so that a request cannot be made of keys that collide.
struct KeyHash {
  using is_transparent = void;

  uint64_t operator()(uint64_t word) const {
    // One round leaves evenly spaced ids in clusters.
    return Mix(Mix(word ^ Seed()));
  }
  uint64_t operator()(absl::string_view bytes) const {
    uint64_t word;
    if (bytes.size() != sizeof word)
      return XXH3_64bits_withSeed(bytes.data(), bytes.size(), Seed());
    std::memcpy(&word, bytes.data(), sizeof word);
    return (*this)(word);
  }

 private:
  // Where the program was loaded, which is random.
  static uint64_t Seed() {
    static constexpr char kAnchor = 0;
    return reinterpret_cast<uintptr_t>(&kAnchor);
  }

  static uint64_t Mix(uint64_t word) {
    const __uint128_t product = __uint128_t{word} * 0x9e3779b97f4a7c15;
    return static_cast<uint64_t>(product ^ product >> 64);
  }
};

// Compares a number's bytes without a call.
struct KeyEqual {
  using is_transparent = void;

  bool operator()(absl::string_view a, absl::string_view b) const {
    if (a.size() != 8 || b.size() != 8) return a == b;
    return std::memcmp(a.data(), b.data(), 8) == 0;
  }
};

}  // namespace grapnel
