#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/learning/population.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// --data and the flags that say how to read it and deal it out, for `train` and `split`.
class PopulationFlags {
 public:
  // Those that most runs need, and the others.
  std::vector<Flag> Common();
  std::vector<Flag> ForReading();

  absl::StatusOr<Population> Get() const;

 private:
  Population population_;
  std::string partition_ = population_.partition.ToString();
  std::optional<std::string> image_size_;
  bool regression_ = false;
  bool standardize_ = false;
  std::string ignore_columns_;
  std::string category_columns_;
  std::string number_columns_;
  std::string not_missing_;
  std::optional<std::string> last_row_;
  std::string missing_ = "error";
  std::optional<std::string> decimal_mark_;
};

}  // namespace muster::internal
