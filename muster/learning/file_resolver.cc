#include "muster/learning/file_resolver.h"

#include "absl/strings/numbers.h"
#include "muster/base/internal/data_root.h"
#include "muster/base/status.h"
#include "muster/learning/idx.h"
#include "muster/learning/internal/npy.h"

namespace muster {
namespace {

constexpr std::string_view kBatchMark = "#batch=";

std::string PathIn(const std::string& uri) { return uri.substr(0, uri.rfind(kBatchMark)); }

absl::StatusOr<std::optional<int64_t>> BatchSizeIn(std::string_view uri) {
  const size_t mark = uri.rfind(kBatchMark);
  if (mark == std::string_view::npos) return std::nullopt;
  int64_t size = 0;
  if (absl::SimpleAtoi(ToAbsl(uri.substr(mark + kBatchMark.size())), &size) && size > 0)
    return size;
  return InvalidArgument("the batch size must be a whole number, 1 or more");
}

class FileResolver final : public DataResolver {
 public:
  explicit FileResolver(std::string root) : root_(std::move(root)) {}

  bool Holds(const Computation::Data& reference) const override {
    return !root_.empty() && !absl::IsNotFound(Find(PathIn(reference.uri)).status());
  }

  absl::StatusOr<Value> Resolve(const Computation::Data& reference, const std::optional<Type>& type,
                                const CancelToken& cancel) const override {
    if (reference.uri.empty() || !type) {
      return InvalidArgument("a reference to files needs both a URI and a type");
    }
    absl::StatusOr<Value> value = ResolveTyped(reference.uri, *type, cancel);
    MUSTER_RETURN_IF_ERROR(Annotate(value.status(), "data ", Quote(reference.uri)));
    return value;
  }

 private:
  absl::StatusOr<std::string> Find(const std::string& path) const {
    absl::StatusOr<std::string> exact = internal::ResolveDataPath(root_, path);
    if (!absl::IsNotFound(exact.status())) return exact;
    absl::StatusOr<std::string> npy = internal::ResolveDataPath(root_, path + ".npy");
    return absl::IsNotFound(npy.status()) ? exact : npy;
  }

  absl::StatusOr<Value> ResolveTyped(const std::string& uri, const Type& type,
                                     const CancelToken& cancel) const {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<int64_t> batch_size, BatchSizeIn(uri));
    if (batch_size && !type.is_sequence()) return InvalidArgument(type, " has no batches");
    MUSTER_ASSIGN_OR_RETURN(Value value, Read(PathIn(uri), type, batch_size, cancel));
    MUSTER_RETURN_IF_ERROR(value.CheckType(type));
    return value;
  }

  absl::StatusOr<Value> Read(const std::string& path, const Type& type,
                             std::optional<int64_t> batch_size, const CancelToken& cancel) const {
    MUSTER_RETURN_IF_ERROR(cancel.status());
    if (type.is_sequence()) {
      MUSTER_ASSIGN_OR_RETURN(const Value columns,
                              Read(path, type.element(), std::nullopt, cancel));
      return Sequence::FromSlices(columns, batch_size);
    }
    if (type.is_tensor()) {
      MUSTER_ASSIGN_OR_RETURN(const std::string file, Find(path));
      return file.ends_with(".npy") ? internal::ReadNpy(file) : ReadIdx(file);
    }
    if (!type.is_tuple()) return InvalidArgument("files cannot hold ", type);
    std::vector<Value> elements;
    for (size_t i = 0; i < type.elements().size(); ++i) {
      const std::string entry = type.names()[i].empty() ? Concat(i) : Concat(type.names()[i]);
      MUSTER_ASSIGN_OR_RETURN(
          elements.emplace_back(),
          Read(Concat(path, "/", entry), type.elements()[i], std::nullopt, cancel));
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
