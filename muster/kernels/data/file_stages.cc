// Datasets of the lines or records of files.

#include <cstring>
#include <optional>

#include <boost/crc.hpp>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/file_stream.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/internal/arguments.h"

namespace muster::internal {
namespace {

// Nothing at the end of the file.
using Record = std::optional<std::string>;
using RecordReader = absl::StatusOr<Record> (*)(const RunContext&, FileStream&);

// Like TensorFlow, it drops carriage returns wherever they are.
absl::StatusOr<Record> ReadTextLine(const RunContext& run, FileStream& file) {
  std::string line;
  MUSTER_RETURN_IF_ERROR(file.ReadLine(run, line));
  std::erase(line, '\r');
  if (line.empty()) return Record();
  if (line.back() == '\n') line.pop_back();
  return Record(std::move(line));
}

// The checksum of the TFRecord format: CRC-32C, rotated and offset.
uint32_t MaskedCrc(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
}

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
  if (checksum != MaskedCrc(bytes)) return absl::DataLossError("a record is corrupt");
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
    }
    absl::StatusOr<Record> record = read(run, *file);
    if (!record.ok()) return Annotate(record.status(), "file ", Quote(path));
    return record;
  }
};

template <RecordReader kRead>
absl::StatusOr<Behavior> FromFiles(KernelContext& context) {
  const Tensor& paths = context.input(0);
  if (paths.dtype() != DType::kString || paths.rank() > 1) {
    return InvalidArgument("filenames must be a string or a vector of them: ", paths.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string name,
                          ReadScalar<std::string>(context.input(1), "compression_type"));
  MUSTER_ASSIGN_OR_RETURN(const Compression compression, ParseCompression(name));
  MUSTER_ASSIGN_OR_RETURN(const int64_t buffer,
                          ReadScalar<int64_t>(context.input(2), "buffer_size"));
  if (buffer < 0) return InvalidArgument("buffer_size must not be negative, but is ", buffer);
  return Behavior{Passes<FilesPass>(paths, compression, kRead)};
}

}  // namespace

void AddFileStages(OpTable& ops) {
  constexpr std::string_view kInputs = "filenames, compression_type, buffer_size";
  AddStage(ops, "TextLineDataset", kInputs, FromFiles<ReadTextLine>);
  AddStage(ops, "TFRecordDataset", kInputs, FromFiles<ReadTfRecord>);
}

}  // namespace muster::internal
