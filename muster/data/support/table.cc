#include "muster/data/support/table.h"

#include <zlib.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {

absl::StatusOr<std::string> ReadAndUnzip(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (file == nullptr) return FileFailure("read", path, errno);
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (const size_t count = gzfread(block.data(), 1, block.size(), file.get())) {
    if (bytes.size() + count > kMaxTableBytes) {
      return ResourceExhausted(Quote(path), " holds more than ", kMaxTableBytes, " bytes");
    }
    bytes.append(block, 0, count);
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_OK) return bytes;
  if (code == Z_ERRNO) return FileFailure("read", path, errno);
  return Error(absl::StatusCode::kDataLoss, Quote(path),
               " is damaged: its gzip stream is invalid, or ends early");
}

bool IsZipArchive(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

std::vector<int32_t> DataColumn::CodesAt(std::span<const int64_t> rows) const {
  std::vector<int32_t> codes;
  for (const int64_t row : rows) codes.push_back(values.data<int32_t>()[row]);
  return codes;
}

std::string DataTable::Where(int64_t row, const DataColumn& column, int64_t position) const {
  if (!lines.empty()) return Concat("row ", lines[row], ", column ", Quote(column.name));
  const int64_t first_test = num_rows() - test_rows;
  return Concat("row ", row < first_test ? row : row - first_test,
                column.values.rank() > 1 ? Concat(", column ", position) : "", " (from 0) of ",
                Quote(row < first_test ? column.name : column.test_name));
}

std::string NormalColumnName(const std::string& name) { return Fold(name); }

absl::StatusOr<DataTable> ReadTable(const std::string& path, const TableOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, ReadAndUnzip(path));
  absl::StatusOr<DataTable> table = ParseTable(std::move(bytes), options);
  if (table.ok()) return table;
  return Error(table.status().code(), Quote(path), ": ", table.status().message());
}

absl::Status CheckFitsFormat(std::string_view bytes, const TableOptions& options) {
  if (options.match_case && options.merge_spellings) {
    return InvalidArgument("--match-case and --merge-spellings contradict each other");
  }
  if (IsZipArchive(bytes) && (options.encoding || options.header_row || options.last_row)) {
    return InvalidArgument(
        "--encoding, --header-row and --last-row are for a CSV file, and this is a ZIP archive");
  }
  if (bytes.starts_with("\x93NUMPY")) {
    return InvalidArgument("it holds one array; write numpy.savez(path, x=features, y=labels)");
  }
  return absl::OkStatus();
}

absl::StatusOr<DataTable> ParseTable(std::string bytes, const TableOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckFitsFormat(bytes, options));
  if (!IsZipArchive(bytes)) return ParseCsvTable(std::move(bytes), options, /*has_labels=*/true);
  MUSTER_ASSIGN_OR_RETURN(const auto arrays, DecodeNpz(std::exchange(bytes, {}), kMaxTableBytes));
  return TableOfArrays(arrays, options);
}

}  // namespace muster::internal
