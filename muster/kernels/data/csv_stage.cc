// The records of CSV files. Unlike DecodeCSV's, their quoted fields may span lines.
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/files/file_stream.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/text/csv.h"

namespace muster::internal {
namespace {

struct CsvFormat {
  bool Keeps(int64_t column) const {
    return (selected.empty() || std::ranges::binary_search(selected, column)) &&
           !std::ranges::binary_search(excluded, column);
  }

  bool header;
  char delimiter;
  bool quotes;
  std::string missing;
  Integers selected;
  Integers excluded;
  std::vector<Tensor> defaults;
};

// A record that is malformed is still read to its end, so that the next one can be.
struct CsvRecord {
  std::vector<std::string> fields;  // The kept ones, up to one more than there should be.
  absl::Status fault;
};

class CsvFile {
 public:
  CsvFile(std::unique_ptr<FileStream> file, const CsvFormat& format)
      : file_(std::move(file)), format_(format) {}

  // Nothing at the end of the file.
  absl::StatusOr<std::optional<CsvRecord>> Read(const RunContext& run) {
    if (Peek(run) == kEnd)
      return status_.ok() ? absl::StatusOr<std::optional<CsvRecord>>(std::nullopt) : status_;
    ++records_;
    record_bytes_ = 0;
    CsvRecord record;
    int end = 0;
    int64_t column = 0;
    do {
      std::string field = format_.quotes && Peek(run) == '"' ? ReadQuoted(run, record.fault)
                                                             : ReadPlain(run, record.fault);
      if (format_.Keeps(column++) && record.fields.size() <= format_.defaults.size())
        record.fields.push_back(std::move(field));
      end = Take(run);
    } while (IsDelimiter(end));
    if (end == '\r' && Peek(run) == '\n') Take(run);
    MUSTER_RETURN_IF_ERROR(status_);
    return record;
  }

  int64_t records() const { return records_; }

 private:
  static constexpr int kEnd = -1;  // Of the file, or of what can be read of it.

  bool IsDelimiter(int byte) const { return byte == static_cast<uint8_t>(format_.delimiter); }
  bool EndsField(int byte) const {
    return IsDelimiter(byte) || byte == '\n' || byte == '\r' || byte == kEnd;
  }

  int Peek(const RunContext& run) {
    constexpr size_t kChunkBytes = 4096;
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (next_ == chunk_.size() && status_.ok()) {
      chunk_.clear();
      status_ = file_->Read(run, kChunkBytes, chunk_);
      next_ = records_ == 0 && chunk_.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
      record_bytes_ += chunk_.size();
      if (record_bytes_ > FileStream::kMaxRecordBytes)
        status_ = ResourceExhausted("a record is too long; is a quote not closed?");
    }
    return next_ < chunk_.size() ? static_cast<uint8_t>(chunk_[next_]) : kEnd;
  }

  int Take(const RunContext& run) {
    const int byte = Peek(run);
    if (byte != kEnd) ++next_;
    return byte;
  }

  std::string ReadPlain(const RunContext& run, absl::Status& fault) {
    std::string field;
    while (!EndsField(Peek(run))) field += static_cast<char>(Take(run));
    if (format_.quotes && field.find('"') != std::string::npos) {
      fault.Update(InvalidArgument("the field ", Quote(field), " must be in quotes"));
    }
    return field;
  }

  std::string ReadQuoted(const RunContext& run, absl::Status& fault) {
    std::string field;
    Take(run);
    for (int byte = Take(run); byte != kEnd; byte = Take(run)) {
      if (byte == '"' && EndsField(Peek(run))) return field;
      if (byte == '"' && Take(run) != '"' && fault.ok()) {
        fault = InvalidArgument("a quote inside a quoted field must be doubled");
      }
      field += static_cast<char>(byte);
    }
    fault.Update(InvalidArgument("a quoted field has no closing quote"));
    return field;
  }

  std::unique_ptr<FileStream> file_;
  const CsvFormat& format_;
  std::string chunk_;
  size_t next_ = 0;
  int64_t records_ = 0;
  size_t record_bytes_ = 0;
  absl::Status status_;
};

absl::Status Convert(CsvRecord record, const CsvFormat& format, Element& element) {
  MUSTER_RETURN_IF_ERROR(record.fault);
  const size_t width = format.defaults.size();
  if (record.fields.size() > width)
    return InvalidArgument("expected ", width, " fields, but found more");
  if (record.fields.size() < width)
    return InvalidArgument("expected ", width, " fields, but found ", record.fields.size());
  element.resize(width);
  for (size_t i = 0; i < width; ++i) {
    MUSTER_ASSIGN_OR_RETURN(element[i], Tensor::Allocate(format.defaults[i].dtype(), {}));
    MUSTER_RETURN_IF_ERROR(Annotate(StoreCsvField(std::move(record.fields[i]), format.missing,
                                                  format.defaults[i], element[i], 0),
                                    "field ", i));
  }
  return absl::OkStatus();
}

// After a bad record it goes on with the next, and after any other error with the next file.
struct CsvPass {
  FileList files;
  CsvFormat format;
  int64_t index = 0;
  std::unique_ptr<CsvFile> file;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (index < files.paths.size()) {
      const std::string& path = files.paths.data<std::string>()[index];
      absl::StatusOr<std::optional<CsvRecord>> record = ReadFrom(run, path);
      if (record.ok() && record->has_value()) {
        const absl::Status status = Convert(**std::move(record), format, element);
        if (status.ok()) return true;
        return Annotate(status, "record ", file->records(), " of file ", Quote(path));
      }
      file.reset();
      ++index;
      MUSTER_RETURN_IF_ERROR(Annotate(record.status(), "file ", Quote(path)));
    }
    return false;
  }

  absl::StatusOr<std::optional<CsvRecord>> ReadFrom(const RunContext& run,
                                                    const std::string& path) {
    if (file != nullptr) return file->Read(run);
    MUSTER_ASSIGN_OR_RETURN(auto stream, FileStream::Open(run, path, files.compression));
    file = std::make_unique<CsvFile>(std::move(stream), format);
    if (format.header) {
      MUSTER_ASSIGN_OR_RETURN(const std::optional<CsvRecord> header, file->Read(run));
      if (!header || !header->fault.ok())
        return InvalidArgument("the header is missing or malformed");
    }
    return file->Read(run);
  }
};

absl::StatusOr<Integers> ReadColumns(const Tensor& tensor, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(tensor, 1, what));
  MUSTER_ASSIGN_OR_RETURN(Integers columns, ReadIntegers(tensor, what));
  if (columns.empty() || (columns[0] >= 0 && std::ranges::adjacent_find(
                                                 columns, std::greater_equal()) == columns.end()))
    return columns;
  return InvalidArgument(what, " must rise from 0 or more, but are ", tensor);
}

absl::StatusOr<Behavior> FromCsvFiles(KernelContext& context) {
  constexpr int kFirstDefault = 8;
  const int last = context.num_inputs() - 1;
  MUSTER_ASSIGN_OR_RETURN(FileList files,
                          FileList::Read(context.input(0), context.input(1), context.input(2)));
  CsvFormat format{.defaults = CopyInputs(context, kFirstDefault, last)};
  MUSTER_ASSIGN_OR_RETURN(format.header, ReadScalar<bool>(context.input(3), "header"));
  MUSTER_ASSIGN_OR_RETURN(const auto delimiter,
                          ReadScalar<std::string>(context.input(4), "field_delim"));
  if (delimiter.size() != 1)
    return InvalidArgument("field_delim must be one byte, but is ", Quote(delimiter));
  format.delimiter = delimiter[0];
  MUSTER_ASSIGN_OR_RETURN(format.quotes, ReadScalar<bool>(context.input(5), "use_quote_delim"));
  MUSTER_ASSIGN_OR_RETURN(format.missing, ReadScalar<std::string>(context.input(6), "na_value"));
  MUSTER_ASSIGN_OR_RETURN(format.selected, ReadColumns(context.input(7), "select_cols"));
  MUSTER_ASSIGN_OR_RETURN(format.excluded, ReadColumns(context.input(last), "exclude_cols"));
  if (!format.selected.empty() &&
      (!format.excluded.empty() || format.selected.size() != format.defaults.size())) {
    return InvalidArgument(
        "select_cols must name a column for each default, and cannot go with exclude_cols");
  }
  for (const Tensor& fallback : format.defaults) MUSTER_RETURN_IF_ERROR(ExpectCsvDefault(fallback));
  return Behavior{Passes<CsvPass>(std::move(files), std::move(format))};
}

}  // namespace

void AddCsvStage(OpTable& ops) {
  AddStage(ops, "CSVDatasetV2",
           "filenames, compression_type, buffer_size, header, field_delim, use_quote_delim, "
           "na_value, select_cols, record_defaults*output_types, exclude_cols",
           FromCsvFiles);
  MarkExternal(ops, "CSVDatasetV2");
}

}  // namespace muster::internal
