// What all the JSON that the program writes has in common.
#pragma once

#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>

#include <nlohmann/json.hpp>

#include "muster/base/text.h"

namespace muster::internal {

// Its objects keep their keys in the order given. Its dump() throws for a string that is not UTF-8,
// so pass other people's text through EscapeForOneLine.
using OutputJson = nlohmann::ordered_json;

// The shortest decimal that reads back as the same T, and no ".0" after a whole number. Simply
// widened, the float 0.1 would be written as 0.10000000149011612. NaN and infinity become null.
template <std::floating_point T>
OutputJson JsonNumber(T number) {
  const std::string shortest = Concat(number);
  const char* const end = shortest.data() + shortest.size();
  int64_t whole = 0;
  const auto [whole_end, error] = std::from_chars(shortest.data(), end, whole);
  if (error == std::errc() && whole_end == end && shortest != "-0") return whole;
  double real = number;
  std::from_chars(shortest.data(), end, real);
  return real;
}

}  // namespace muster::internal
