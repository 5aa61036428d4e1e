// libFuzzer's way in. BELAY_FUZZ_TARGET names the target.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto kRun = [] {
    const char* name = std::getenv("BELAY_FUZZ_TARGET");
    for (const belay::fuzz::Target& target : belay::fuzz::kTargets) {
      if (name != nullptr && target.name == name) return target.run;
    }
    belay::fuzz::Fail("BELAY_FUZZ_TARGET names a target");
  }();
  kRun({reinterpret_cast<const char*>(data), size});
  return 0;
}
