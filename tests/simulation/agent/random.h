// The run's only source of chance. The standard fixes mt19937_64's output, but not that of its distributions.
#pragma once

#include <cstdint>
#include <random>

namespace belay::simulation {

// Draw once in an expression: the order in which operands are evaluated differs between compilers.
class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}

  int Below(int bound) { return static_cast<int>(bits_() % static_cast<std::uint64_t>(bound)); }
  bool OneIn(int odds) { return Below(odds) == 0; }

 private:
  std::mt19937_64 bits_;
};

}  // namespace belay::simulation
