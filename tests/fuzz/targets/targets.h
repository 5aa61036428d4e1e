// Each target hands bytes to the product's parsers, aborts if a property fails, and returns whether the
// product accepted them.
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#define BELAY_REQUIRE(...) ((__VA_ARGS__) ? void() : ::belay::fuzz::Fail(__FILE__ ": " #__VA_ARGS__))

namespace belay::fuzz {

[[noreturn]] inline void Fail(const char* property) {
  std::fprintf(stderr, "a property does not hold: %s\n", property);
  std::abort();
}

// A record's JSON or gzip, a Secret's JSON, or a packed Secret.
bool FuzzRecord(std::string_view input);
bool FuzzManifest(std::string_view input);
bool FuzzReview(std::string_view input);
// One line that answers a list, then the stream that answers the watch.
bool FuzzWatch(std::string_view input);
// An export. Its trailer may be left out, and "$a" stands for the id of the body "a".
bool FuzzImport(std::string_view input);

struct Target {
  std::string_view name;
  bool (*run)(std::string_view);
};

inline constexpr std::array<Target, 5> kTargets = {{{"record", FuzzRecord},
                                                    {"manifest", FuzzManifest},
                                                    {"review", FuzzReview},
                                                    {"watch", FuzzWatch},
                                                    {"import", FuzzImport}}};

}  // namespace belay::fuzz
