# OpenCL's headers only: its library, and CUDA's, are loaded at run time.
find_path(MUSTER_OPENCL_HEADERS CL/cl.h REQUIRED)

muster_layer(gpu PUBLIC muster::engine PRIVATE muster::kernels ${CMAKE_DL_LIBS})
target_include_directories(muster_gpu SYSTEM PRIVATE ${MUSTER_OPENCL_HEADERS})
