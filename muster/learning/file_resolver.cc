#include "muster/learning/file_resolver.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/base/support/files/data_root.h"
#include "muster/base/support/files/file_digest.h"
#include "muster/data/idx.h"
#include "muster/data/support/npy.h"
#include "muster/learning/internal/data_digests.h"

namespace muster {
namespace {

constexpr std::string_view kBatchMark = "#batch=";

// A URI, taken apart.
struct Request {
  explicit Request(std::string uri) : path(std::move(uri)) {
    batch_size = TakeSuffix(kBatchMark);
    wants_digests = path.ends_with(internal::kDigestsMark);
    if (wants_digests) path.resize(path.size() - internal::kDigestsMark.size());
    digest = TakeSuffix(internal::kDigestMark);
  }

  absl::StatusOr<std::optional<int64_t>> ParseBatchSize() const {
    if (!batch_size) return std::nullopt;
    int64_t size = 0;
    if (absl::SimpleAtoi(*batch_size, &size) && size > 0) return size;
    return InvalidArgument("the batch size must be a whole number, 1 or more");
  }

  std::string path;
  std::optional<std::string> batch_size;
  std::optional<std::string> digest;
  bool wants_digests = false;

 private:
  std::optional<std::string> TakeSuffix(std::string_view mark) {
    const size_t start = path.rfind(mark);
    if (start == std::string::npos) return std::nullopt;
    std::string suffix = path.substr(start + mark.size());
    path.resize(start);
    return suffix;
  }
};

absl::Status CheckTyped(const Computation::Data& reference, const std::optional<Type>& type) {
  if (!reference.uri.empty() && type) return absl::OkStatus();
  return InvalidArgument("a reference to files needs both a URI and a type");
}

absl::StatusOr<Tensor> ReadTensor(const std::string& file) {
  return file.ends_with(".npy") ? internal::ReadNpy(file) : ReadIdx(file);
}

class FileResolver final : public DataResolver {
 public:
  explicit FileResolver(std::string root) : root_(std::move(root)) {}

  bool Holds(const Computation::Data& reference) const override {
    return !root_.empty() && !absl::IsNotFound(Find(Request(reference.uri).path).status());
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& cancel) const override {
    MUSTER_RETURN_IF_ERROR(CheckTyped(reference, type));
    absl::StatusOr<Value> value = ResolveTyped(Request(reference.uri), *type, cancel);
    MUSTER_RETURN_IF_ERROR(Annotate(value.status(), "data ", Quote(reference.uri)));
    return value;
  }

  absl::StatusOr<Digest> Identify(const Computation::Data& reference,
                                  const std::optional<Type>& type,
                                  const CancelToken& cancel) const override {
    MUSTER_RETURN_IF_ERROR(CheckTyped(reference, type));
    const absl::StatusOr<Value> digests = ReadDigests(Request(reference.uri).path, *type, cancel);
    MUSTER_RETURN_IF_ERROR(Annotate(digests.status(), "data ", Quote(reference.uri)));
    return internal::CombineDigests(*digests);
  }

 private:
  using FileReader = absl::FunctionRef<absl::StatusOr<Tensor>(const std::string& file)>;

  absl::StatusOr<std::string> Find(const std::string& path) const {
    absl::StatusOr<std::string> exact = internal::ResolveDataPath(root_, path);
    if (!absl::IsNotFound(exact.status())) return exact;
    absl::StatusOr<std::string> npy = internal::ResolveDataPath(root_, path + ".npy");
    return absl::IsNotFound(npy.status()) ? exact : npy;
  }

  absl::StatusOr<Value> ResolveTyped(const Request& request, const Type& type,
                                     const CancelToken& cancel) const {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<int64_t> batch_size, request.ParseBatchSize());
    if (batch_size && !type.is_sequence()) return InvalidArgument(type, " has no batches");
    MUSTER_ASSIGN_OR_RETURN(Value value,
                            request.wants_digests
                                ? ReadDigests(request.path, type, cancel)
                                : Read(request.path, type, batch_size, ReadTensor, cancel));
    // After the reading, so that a change during it is noticed too.
    if (request.digest) {
      MUSTER_ASSIGN_OR_RETURN(const Value digests, ReadDigests(request.path, type, cancel));
      if (internal::CombineDigests(digests).ToString() != *request.digest) {
        return FailedPrecondition("the files have changed: they do not have the expected digest");
      }
    }
    MUSTER_RETURN_IF_ERROR(value.CheckType(type));
    return value;
  }

  absl::StatusOr<Value> ReadDigests(const std::string& path, const Type& type,
                                    const CancelToken& cancel) const {
    const auto digest_of = [&](const std::string& file) -> absl::StatusOr<Tensor> {
      MUSTER_ASSIGN_OR_RETURN(const Digest digest, internal::DigestOfFile(file, cancel));
      return internal::DigestAsTensor(digest);
    };
    return Read(path, type, std::nullopt, digest_of, cancel, /*slices=*/false);
  }

  // Without `slices`, a sequence is left as the tensors that its files give.
  absl::StatusOr<Value> Read(const std::string& path, const Type& type,
                             std::optional<int64_t> batch_size, FileReader read_file,
                             const CancelToken& cancel, bool slices = true) const {
    MUSTER_RETURN_IF_ERROR(cancel.status());
    if (type.is_sequence()) {
      MUSTER_ASSIGN_OR_RETURN(Value columns,
                              Read(path, type.element(), std::nullopt, read_file, cancel, slices));
      if (!slices) return columns;
      return Sequence::FromSlices(columns, batch_size);
    }
    if (type.is_tensor()) {
      MUSTER_ASSIGN_OR_RETURN(const std::string file, Find(path));
      return read_file(file);
    }
    if (!type.is_tuple()) return InvalidArgument("files cannot hold ", type);
    std::vector<Value> elements;
    for (size_t i = 0; i < type.elements().size(); ++i) {
      const std::string entry = type.names()[i].empty() ? Concat(i) : Concat(type.names()[i]);
      MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(),
                              Read(Concat(path, "/", entry), type.elements()[i], std::nullopt,
                                   read_file, cancel, slices));
    }
    return Value::Tuple(std::move(elements), type.names());
  }

  std::string root_;
};

}  // namespace

std::shared_ptr<const DataResolver> MakeFileResolver(std::string root) {
  return std::make_shared<FileResolver>(std::move(root));
}

}  // namespace muster
