#include "muster/gpu/drivers/cuda_context.h"

#include <algorithm>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "muster/base/status.h"

namespace muster::gpu {
namespace {

// What NVIDIA recommends for Hopper. With room of its own, cuBLAS allocates nothing inside a graph,
// and its results repeat whatever other streams do.
constexpr size_t kCublasWorkspaceBytes = size_t{32} << 20;

// Some releases of cuBLAS have failed on batches that are longer than an axis of a grid.
constexpr int64_t kMostInBatch = 32768;

cublasComputeType_t ComputeTypeFor(Precision precision) {
  if (precision == Precision::kTf32) return CUBLAS_COMPUTE_32F_FAST_TF32;
  return precision == Precision::kBFloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F;
}

// A run of equal products, and how many elements lie between their matrices.
struct Series {
  int64_t count = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t result = 0;
};

bool IsRowMajor(const Matrices& x, int64_t columns) {
  return x.column_stride == 1 && x.row_stride >= columns;
}

}  // namespace

absl::StatusOr<std::shared_ptr<CudaContext>> CudaContext::Make(const Cuda& cuda,
                                                               const Cublas& cublas,
                                                               CUdevice device) {
  CUcontext primary = nullptr;
  MUSTER_RETURN_IF_ERROR(
      cuda.Check(cuda.cuDevicePrimaryCtxRetain(&primary, device), "open the device"));
  std::shared_ptr<CudaContext> context(new CudaContext(cuda, cublas, device, primary));
  MUSTER_RETURN_IF_ERROR(context->With([&] { return context->Start(); }));
  return context;
}

absl::Status CudaContext::Start() {
  // A stream that blocks would wait for PyTorch's default one, and could not be captured meanwhile.
  MUSTER_RETURN_IF_ERROR(
      cuda_.Check(cuda_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "make a stream"));
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuMemAlloc_v2(&cublas_workspace_, kCublasWorkspaceBytes),
                                     "make room for cuBLAS"));
  MUSTER_RETURN_IF_ERROR(cublas_.Check(cublas_.cublasCreate_v2(&handle_), "start"));
  MUSTER_RETURN_IF_ERROR(
      cublas_.Check(cublas_.cublasGetVersion_v2(handle_, &cublas_version_), "give its version"));
  // In this order, because setting the stream resets the workspace.
  MUSTER_RETURN_IF_ERROR(
      cublas_.Check(cublas_.cublasSetStream_v2(handle_, stream_), "take a stream"));
  return cublas_.Check(
      cublas_.cublasSetWorkspace_v2(handle_, reinterpret_cast<void*>(cublas_workspace_),
                                    kCublasWorkspaceBytes),
      "take a workspace");
}

CudaContext::~CudaContext() {
  Release([&] {
    if (handle_ != nullptr) cublas_.cublasDestroy_v2(handle_);
    if (cublas_workspace_ != 0) cuda_.cuMemFree_v2(cublas_workspace_);
    if (stream_ != nullptr) cuda_.cuStreamDestroy_v2(stream_);
  });
  cuda_.cuDevicePrimaryCtxRelease_v2(device_);
}

absl::Status CudaContext::With(absl::FunctionRef<absl::Status()> work) {
  const std::lock_guard lock(mutex_);
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuCtxPushCurrent_v2(context_), "enter its context"));
  const absl::Cleanup leave = [&] {
    CUcontext left = nullptr;
    cuda_.cuCtxPopCurrent_v2(&left);
  };
  return work();
}

void CudaContext::Release(absl::FunctionRef<void()> release) {
  With([&] {
    if (stream_ != nullptr) cuda_.cuStreamSynchronize(stream_);
    release();
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status CudaContext::QueueProduct(const Multiply& product, CUdeviceptr a, CUdeviceptr b,
                                       CUdeviceptr result, Precision precision) const {
  int64_t m = product.m;
  const int64_t n = product.n;
  const int64_t k = product.k;
  const bool a_by_rows = IsRowMajor(product.a, k);
  const bool b_by_rows = IsRowMajor(product.b, n);

  // One call takes one series. Clients and batches are usually one; otherwise we loop over the
  // shorter.
  Series outer = {product.clients, product.a.client_stride, product.b.client_stride,
                  product.batches * m * n};
  Series inner = {product.batches, product.a.batch_stride, product.b.batch_stride, m * n};
  if (outer.a == inner.a * inner.count && outer.b == inner.b * inner.count) {
    inner.count *= std::exchange(outer.count, 1);
  } else if (outer.count > inner.count) {
    std::swap(outer, inner);
  }

  // With weights that all share, the clients' rows make one tall matrix, which fills the tiles.
  if (inner.b == 0 && a_by_rows && inner.a == m * product.a.row_stride && inner.result == m * n &&
      m * inner.count <= std::numeric_limits<int>::max()) {
    m *= std::exchange(inner.count, 1);
  }

  // cuBLAS reads by columns, and so sees the transpose of a row-major matrix. We therefore ask it
  // for the result's transpose, which is b's transpose times a's.
  const float one = 1;
  const float zero = 0;
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < inner.count; j += kMostInBatch) {
      const auto at = [&](CUdeviceptr base, int64_t Series::* stride) {
        return reinterpret_cast<void*>(base +
                                       (i * outer.*stride + j * inner.*stride) * sizeof(float));
      };
      MUSTER_RETURN_IF_ERROR(
          cublas_.Check(cublas_.cublasGemmStridedBatchedEx(
                            handle_, b_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T,
                            a_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T, n, m, k, &one,  //
                            at(b, &Series::b), CUDA_R_32F,
                            b_by_rows ? product.b.row_stride : product.b.column_stride, inner.b,  //
                            at(a, &Series::a), CUDA_R_32F,
                            a_by_rows ? product.a.row_stride : product.a.column_stride, inner.a,  //
                            &zero, at(result, &Series::result), CUDA_R_32F, n, inner.result,      //
                            std::min(kMostInBatch, inner.count - j), ComputeTypeFor(precision),
                            CUBLAS_GEMM_DEFAULT),
                        "multiply"));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::gpu
