// One driver's share of a GPU: the context, a stream, and cuBLAS on that stream.
#pragma once

#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "muster/gpu/drivers/cuda_api.h"
#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

// The context is the device's primary one, which PyTorch in the same process uses too.
class CudaContext {
 public:
  static absl::StatusOr<std::shared_ptr<CudaContext>> Make(const Cuda& cuda, const Cublas& cublas,
                                                           CUdevice device);
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext();

  const Cuda& cuda() const { return cuda_; }
  CUstream stream() const { return stream_; }
  int cublas_version() const { return cublas_version_; }

  // Calls `work` with the context current, and then gives the thread back its own. One thread at a
  // time is in here, since another's call on the stream would spoil a capture. Calls may nest.
  absl::Status With(absl::FunctionRef<absl::Status()> work);

  // Calls `release` as With does, after the queued work, even if that has failed.
  void Release(absl::FunctionRef<void()> release);

  // Queues the product of the matrices at these addresses. Call it inside With.
  absl::Status QueueProduct(const Multiply& product, CUdeviceptr a, CUdeviceptr b,
                            CUdeviceptr result, Precision precision) const;

 private:
  CudaContext(const Cuda& cuda, const Cublas& cublas, CUdevice device, CUcontext context)
      : cuda_(cuda), cublas_(cublas), device_(device), context_(context) {}
  absl::Status Start();

  const Cuda& cuda_;
  const Cublas cublas_;
  const CUdevice device_;
  const CUcontext context_;
  std::recursive_mutex mutex_;
  CUstream stream_ = nullptr;
  cublasHandle_t handle_ = nullptr;
  CUdeviceptr cublas_workspace_ = 0;
  int cublas_version_ = 0;
};

}  // namespace muster::gpu
