// A site's own file, and what a driver may ask of it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/data/image_options.h"
#include "muster/data/table_options.h"
#include "muster/executors/data_resolver.h"

namespace muster {

struct SiteDataOptions {
  // A CSV file, an .npz file, or a folder of images.
  std::string path;
  // If not empty, a file of the same kind and columns to test on, in place of a share of the rows.
  std::string test_path;

  // How to read a table. The driver chooses the labels, the test share, the scaling and what
  // becomes of missing values, so those options play no part.
  TableOptions table;
  ImageOptions images;
};

// All that a driver learns of a site's data without an approval.
struct SiteDescription {
  // A tuple with an element for each column, in the file's order. Numbers are tensors whose first
  // size is unknown, and texts are string[?]. A column that the site does not offer, such as one of
  // identifiers, is the empty tuple.
  Type columns;
  int64_t rows = 0;
};

// What a reference asks of a site's data.
struct SiteDataUse {
  enum class Kind : uint8_t {
    kRows,    // Rows, which only an approved computation may read, and which never leave.
    kTotals,  // int64 totals that each cover the least number of rows. They are made to be summed.
    kNames,   // The values that at least that many rows share. They cannot be summed.
  };

  Kind kind = Kind::kRows;
  // What an approval covers, in place of the reference and its type. It is the same at all sites.
  // For totals and names it is the whole of what is approved, whatever is then computed from them.
  std::string subject;
  // For the site's owner, as in "the training rows of 'age' and 'sex', in batches of 10".
  std::string words;
};

// The site that a reference is for. Nothing if it is for no site. The result borrows the reference.
std::optional<std::string_view> SiteOfReference(const Computation::Data& reference);

// It resolves the references of SiteReference and of muster/sites/site_training.h, and no others.
// No error of its methods holds a value, a row's number or a path. Safe on any thread.
class SiteData : public DataResolver {
 public:
  // Reads the file into memory, and logs what it left out. `least_rows` is the policy's. Its errors
  // are for the site's owner, and may quote the file. Blocks.
  static absl::StatusOr<std::shared_ptr<const SiteData>> Read(const SiteDataOptions& options,
                                                              int64_t least_rows);

  virtual const SiteDescription& description() const = 0;

  // Fails with INVALID_ARGUMENT for a reference that is malformed, or does not fit the description.
  // It looks at no row, so the driver may be told its error before any approval.
  virtual absl::StatusOr<SiteDataUse> Explain(const Computation::Data& reference,
                                              const std::optional<Type>& type) const = 0;

  // How many rows the reference gives, or describes. It is 0 or at least `least_rows`: a test set
  // with fewer rows is given as an empty one, and so few training rows are an error. Its errors
  // tell something of the rows, such as that a column has missing values, so call it only for an
  // approved use. An error is INVALID_ARGUMENT only if it follows from the description, or from
  // which columns have missing values. Resolve succeeds just if this does. Blocks.
  virtual absl::StatusOr<int64_t> CountRows(const Computation::Data& reference,
                                            const std::optional<Type>& type) const = 0;
};

}  // namespace muster
