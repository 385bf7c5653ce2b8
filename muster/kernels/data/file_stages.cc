// Datasets of the lines or records of files.

#include <cstring>
#include <optional>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/masked_crc.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/files/file_stream.h"
#include "muster/kernels/reductions/segments.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// Nothing at the end of the file.
using Record = std::optional<std::string>;
// Each file gets a copy of its own, which may keep state.
using RecordReader = std::function<absl::StatusOr<Record>(const RunContext&, FileStream&)>;

absl::StatusOr<Record> ReadTextLine(const RunContext& run, FileStream& file) {
  return file.ReadTextLine(run);
}

// Stays the length of the footer ahead, since a compressed file does not say how long it is.
struct FixedLengthReader {
  absl::StatusOr<Record> operator()(const RunContext& run, FileStream& file) {
    if (!std::exchange(started, true)) {
      MUSTER_RETURN_IF_ERROR(file.Read(run, header + footer, ahead));
      if (ahead.size() < header + footer)
        return InvalidArgument("the file is shorter than its header and footer");
      ahead.erase(0, header);
    }
    MUSTER_RETURN_IF_ERROR(file.Read(run, length, ahead));
    if (ahead.size() == footer) return Record();
    if (ahead.size() < footer + length) {
      return InvalidArgument("the last record has ", ahead.size() - footer, " bytes instead of ",
                             length);
    }
    Record record = ahead.substr(0, length);
    ahead.erase(0, length);
    return record;
  }

  size_t header;
  size_t length;
  size_t footer;
  bool started = false;
  std::string ahead;
};

// `count` bytes that are followed by their checksum.
absl::StatusOr<Record> ReadChecked(const RunContext& run, FileStream& file, uint64_t count) {
  uint32_t checksum = 0;
  std::string bytes;
  MUSTER_RETURN_IF_ERROR(file.Read(run, count, bytes));
  MUSTER_RETURN_IF_ERROR(file.Read(run, sizeof(checksum), bytes));
  if (bytes.empty()) return Record();
  if (bytes.size() != count + sizeof(checksum)) return absl::DataLossError("a record is cut short");
  std::memcpy(&checksum, bytes.data() + count, sizeof(checksum));
  bytes.resize(count);
  if (checksum != MaskedCrc().Add(bytes.data(), bytes.size()).value())
    return absl::DataLossError("a record is corrupt");
  return Record(std::move(bytes));
}

absl::StatusOr<Record> ReadTfRecord(const RunContext& run, FileStream& file) {
  uint64_t length = 0;
  MUSTER_ASSIGN_OR_RETURN(const Record header, ReadChecked(run, file, sizeof(length)));
  if (!header) return Record();
  std::memcpy(&length, header->data(), sizeof(length));
  MUSTER_ASSIGN_OR_RETURN(Record record, ReadChecked(run, file, length));
  if (!record) return absl::DataLossError("a record is cut short");
  return record;
}

// After an error it goes on with the next file.
struct FilesPass {
  Tensor paths;
  Compression compression;
  RecordReader fresh;
  RecordReader read;
  int64_t index = 0;
  std::unique_ptr<FileStream> file;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (index < paths.size()) {
      const std::string& path = paths.data<std::string>()[index];
      absl::StatusOr<Record> record = ReadFrom(run, path);
      if (record.ok() && record->has_value()) {
        element.assign(1, Tensor::Scalar(**std::move(record)));
        return true;
      }
      file.reset();
      ++index;
      MUSTER_RETURN_IF_ERROR(record.status());
    }
    return false;
  }

  absl::StatusOr<Record> ReadFrom(const RunContext& run, const std::string& path) {
    if (file == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(file, FileStream::Open(run, path, compression));
      read = fresh;
    }
    absl::StatusOr<Record> record = read(run, *file);
    if (!record.ok()) return Annotate(record.status(), "file ", Quote(path));
    return record;
  }
};

absl::StatusOr<Behavior> FromTextFiles(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const FileList files,
                          FileList::Read(context.input(0), context.input(1), context.input(2)));
  return Behavior{Passes<FilesPass>(files.paths, files.compression, RecordReader(ReadTextLine))};
}

// For records alone, TensorFlow takes a compression that it does not know, such as "NONE", for no
// compression. If the file is compressed after all, its first checksum shows that.
absl::StatusOr<Behavior> FromRecordFiles(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(std::string name,
                          ReadScalar<std::string>(context.input(1), "compression_type"));
  if (name != "SNAPPY" && !ParseCompression(name).ok()) name.clear();
  MUSTER_ASSIGN_OR_RETURN(const FileList files,
                          FileList::Read(context.input(0), Tensor::Scalar(name), context.input(2)));
  return Behavior{Passes<FilesPass>(files.paths, files.compression, RecordReader(ReadTfRecord))};
}

absl::StatusOr<Behavior> FromFixedLengthFiles(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const FileList files,
                          FileList::Read(context.input(0), context.input(5), context.input(4)));
  MUSTER_ASSIGN_OR_RETURN(const size_t header, ReadCount(context.input(1), "header_bytes"));
  MUSTER_ASSIGN_OR_RETURN(const size_t length, ReadPositive(context.input(2), "record_bytes"));
  MUSTER_ASSIGN_OR_RETURN(const size_t footer, ReadCount(context.input(3), "footer_bytes"));
  const RecordReader read = FixedLengthReader{header, length, footer};
  return Behavior{Passes<FilesPass>(files.paths, files.compression, read)};
}

}  // namespace

void AddFileStages(OpTable& ops) {
  constexpr std::string_view kInputs = "filenames, compression_type, buffer_size";
  AddStage(ops, "TextLineDataset", kInputs, FromTextFiles);
  AddStage(ops, "TFRecordDataset", kInputs, FromRecordFiles);
  AddStage(ops, "FixedLengthRecordDatasetV2",
           "filenames, header_bytes, record_bytes, footer_bytes, buffer_size, compression_type",
           FromFixedLengthFiles);
  for (const char* name : {"TextLineDataset", "TFRecordDataset", "FixedLengthRecordDatasetV2"}) {
    MarkExternal(ops, name);
  }
}

}  // namespace muster::internal
