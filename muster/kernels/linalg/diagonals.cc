// Ops that read and write diagonals and bands.

#include <algorithm>
#include <string>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/linalg/linalg_ops.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

absl::Status Diag(KernelContext& context) {
  const Tensor& diagonal = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(diagonal, 1, "diagonal"));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out,
      Tensor::Zeros(diagonal.dtype(), JoinShapes({diagonal.shape(), diagonal.shape()})));
  CopyBox({diagonal.size()}, diagonal, {0, {1}}, out, {0, {diagonal.size() + 1}});
  return SetResult(context, std::move(out));
}

absl::Status DiagPart(KernelContext& context) {
  const Tensor& input = context.input(0);
  const Shape half = input.shape().Axes(0, input.rank() / 2);
  if (half.empty() || input.shape().AxesFrom(half.rank()) != half) {
    return InvalidArgument("the shape ", input.shape(), " is not two equal halves");
  }
  const int64_t count = CountFrom(half, 0);
  return SetResult(context, ReadBox({count}, input, {0, {count + 1}}, half));
}

// Diagonals `lower` to `upper`, counted up from the main one. They are packed as rows of equal
// length, highest first, with the shorter ones pushed to one side.
struct Band {
  int64_t count() const { return upper - lower + 1; }

  int64_t lower = 0;
  int64_t upper = 0;
  bool upper_ones_left = false;
  bool lower_ones_left = false;
};

// The shape of the packed band of these matrices.
absl::StatusOr<Shape> PackedShape(const Shape& matrices, const Band& band) {
  if (matrices.rank() < 2) return InvalidArgument("the shape ", matrices, " holds no matrices");
  const int64_t rows = matrices[matrices.rank() - 2];
  const int64_t columns = matrices.back();
  for (const int64_t k : {band.lower, band.upper}) {
    if (k != 0 && (k <= -rows || k >= columns)) {
      return InvalidArgument("matrices of shape ", matrices, " have no diagonal ", k);
    }
  }
  Shape shape = matrices.Axes(0, matrices.rank() - 2);
  if (band.count() > 1) shape.push_back(band.count());
  shape.push_back(std::min(rows + std::min<int64_t>(band.upper, 0),
                           columns - std::max<int64_t>(band.lower, 0)));
  return shape;
}

enum class Direction : uint8_t { kPack, kUnpack };

// One of `source` and `target` holds matrices, and the other their band.
void CopyBand(Direction direction, const Band& band, const Tensor& source, Tensor& target) {
  if (source.size() == 0 || target.size() == 0) return;
  const bool packs = direction == Direction::kPack;
  const Shape& matrices = packs ? source.shape() : target.shape();
  const int64_t longest = (packs ? target : source).shape().back();
  const int64_t rows = matrices[matrices.rank() - 2];
  const int64_t columns = matrices.back();
  const int64_t batch = CountOf(matrices, 0, matrices.rank() - 2);
  for (int64_t k = std::max(band.lower, 1 - rows); k <= std::min(band.upper, columns - 1); ++k) {
    const int64_t row = std::max<int64_t>(-k, 0);
    const int64_t column = std::max<int64_t>(k, 0);
    const int64_t length = std::min(rows - row, columns - column);
    const bool left = (k >= 0 && band.upper_ones_left) || (k <= 0 && band.lower_ones_left);
    const Layout spread{row * columns + column, {rows * columns, columns + 1}};
    const Layout packed{(band.upper - k) * longest + (left ? 0 : longest - length),
                        {band.count() * longest, 1}};
    CopyBox({batch, length}, source, packs ? spread : packed, target, packs ? packed : spread);
  }
}

absl::StatusOr<Tensor> FilledWithPadding(Shape shape, const Tensor& data, const Tensor& padding) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(padding, 0, "padding_value"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(data, padding));
  return Filled(std::move(shape), padding);
}

absl::Status MatrixDiag(KernelContext& context, const Band& band) {
  const Tensor& packed = context.input(0);
  const int batch_rank = packed.rank() - (band.count() > 1 ? 2 : 1);
  if (batch_rank < 0 || (band.count() > 1 && packed.dim(batch_rank) != band.count())) {
    return InvalidArgument("the shape ", packed.shape(), " does not hold ", band.count(),
                           " diagonals");
  }
  MUSTER_ASSIGN_OR_RETURN(int64_t rows, ReadScalar<int32_t>(context.input(2), "num_rows"));
  MUSTER_ASSIGN_OR_RETURN(int64_t columns, ReadScalar<int32_t>(context.input(3), "num_cols"));
  const int64_t longest = packed.shape().back();
  MUSTER_ASSIGN_OR_RETURN(const int64_t least_rows,
                          AddSizes(longest, std::max<int64_t>(-band.upper, 0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t least_columns,
                          AddSizes(longest, std::max<int64_t>(band.lower, 0)));
  if (rows == -1 && columns == -1) rows = columns = std::max(least_rows, least_columns);
  if (rows == -1) rows = least_rows;
  if (columns == -1) columns = least_columns;
  if (rows < least_rows || columns < least_columns ||
      (rows != least_rows && columns != least_columns)) {
    return InvalidArgument("diagonals of length ", longest, " do not suit ", rows, " rows and ",
                           columns, " columns");
  }
  Shape shape = JoinShapes({packed.shape().Axes(0, batch_rank), {rows, columns}});
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          FilledWithPadding(std::move(shape), packed, context.input(4)));
  CopyBand(Direction::kUnpack, band, packed, out);
  return SetResult(context, std::move(out));
}

absl::Status MatrixDiagPart(KernelContext& context, const Band& band) {
  const Tensor& input = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Shape shape, PackedShape(input.shape(), band));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, FilledWithPadding(std::move(shape), input, context.input(2)));
  CopyBand(Direction::kPack, band, input, out);
  return SetResult(context, std::move(out));
}

absl::Status MatrixSetDiag(KernelContext& context, const Band& band) {
  Tensor out = context.TakeInput(0);
  const Tensor& packed = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(out, packed));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, PackedShape(out.shape(), band));
  if (packed.shape() != shape) {
    return InvalidArgument("diagonal must have shape ", shape, ", but has shape ", packed.shape());
  }
  out.MakeUnique();
  CopyBand(Direction::kUnpack, band, packed, out);
  return SetResult(context, std::move(out));
}

// The input `k_input` is the number of one diagonal, or those of the lowest and the highest.
KernelFactory OnBand(absl::Status (*run)(KernelContext&, const Band&), int k_input) {
  return [=](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const auto align = node.Get<std::string>("align", "RIGHT_LEFT");
    if (align != "LEFT_LEFT" && align != "LEFT_RIGHT" && align != "RIGHT_LEFT" &&
        align != "RIGHT_RIGHT") {
      return InvalidArgument("unknown alignment ", Quote(align));
    }
    return [=](KernelContext& context) {
      const Tensor& k = context.input(k_input);
      if (k.dtype() != DType::kInt32 || k.rank() > 1 || k.size() < 1 || k.size() > 2 ||
          k.values<int32_t>().front() > k.values<int32_t>().back()) {
        return InvalidArgument("k must be one int32, or two in order, but is ", k.ToString(4));
      }
      return run(context, {k.values<int32_t>().front(), k.values<int32_t>().back(),
                           align.starts_with("LEFT"), align.ends_with("LEFT")});
    };
  };
}

absl::Status MatrixBandPart(KernelContext& context) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(input, 2, "input"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "num_lower"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "num_upper"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t below, ReadInteger(context.input(1), "num_lower"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t above, ReadInteger(context.input(2), "num_upper"));
  const int64_t rows = input.dim(input.rank() - 2);
  const int64_t columns = input.shape().back();
  if (below > rows || above > columns) {
    return InvalidArgument("a band of ", below, " below and ", above, " above exceeds the shape ",
                           input.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(input.dtype(), input.shape()));
  for (int64_t start = 0, row = 0; start < input.size(); start += columns, row = (row + 1) % rows) {
    const int64_t first = below < 0 ? 0 : std::max<int64_t>(row - below, 0);
    const int64_t last = above < 0 ? columns : std::min(row + above + 1, columns);
    if (first < last) CopyElements(input, start + first, last - first, out, start + first);
  }
  return SetResult(context, std::move(out));
}

}  // namespace

void AddDiagonalOps(OpTable& ops) {
  ops.Add("Diag", "diagonal -> output", Diag);
  ops.Add("DiagPart", "input -> diagonal", DiagPart);
  ops.Add("MatrixDiagV3", "diagonal, k, num_rows, num_cols, padding_value -> output",
          OnBand(MatrixDiag, /*k_input=*/1), {.shape_inputs = {1, 2, 3}, .expands = true});
  ops.Add("MatrixDiagPartV3", "input, k, padding_value -> diagonal",
          OnBand(MatrixDiagPart, /*k_input=*/1), {.shape_inputs = {1}});
  ops.Add("MatrixSetDiagV3", "input, diagonal, k -> output", OnBand(MatrixSetDiag, /*k_input=*/2));
  ops.Add("MatrixBandPart", "input, num_lower, num_upper -> band", MatrixBandPart);
}

}  // namespace muster::internal
