// The file test.npz in the driver's folder of a split. It holds the test set, and what the driver
// must know of the clients' data without seeing it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/support/npz.h"
#include "muster/learning/internal/client_folders.h"

namespace muster::internal {

inline constexpr std::string_view kTestFile = "test.npz";

absl::Status WriteTestFile(const ClientColumns& data, const std::filesystem::path& file);
absl::StatusOr<DriverData> ReadTestFile(const std::filesystem::path& file);

// One of the .npz files of a split.
struct SplitArrays {
  // Fails unless the file states a format from `oldest` to `newest`.
  static absl::StatusOr<SplitArrays> Read(const std::filesystem::path& file, int64_t oldest,
                                          int64_t newest);

  // An invalid tensor if there is no such array.
  Tensor operator[](std::string_view name) const;
  bool Has(std::string_view name, DType dtype, int rank) const;

  std::vector<NpzEntry> entries;
};

absl::Status CheckSplitFormat(int64_t format, int64_t oldest, int64_t newest);
absl::Status NotFromSplit();

}  // namespace muster::internal
