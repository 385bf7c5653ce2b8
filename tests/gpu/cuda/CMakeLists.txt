# What can be checked of the CUDA driver without a GPU. These run after `gpu`, which leaves the text
# of its kernels in a folder, and the kernels themselves in PoCL's cache.

# The driver's calls, on one mock under the names of NVIDIA's three libraries.
find_library(MUSTER_OPENCL_LIBRARY NAMES OpenCL libOpenCL.so.1 REQUIRED)
set(mocks ${CMAKE_CURRENT_BINARY_DIR}/mocks)
add_library(mock_cuda MODULE mock_cuda.cc)
target_include_directories(mock_cuda PRIVATE $<TARGET_PROPERTY:muster_gpu,INCLUDE_DIRECTORIES>)
target_link_libraries(mock_cuda PRIVATE ${MUSTER_OPENCL_LIBRARY})
file(MAKE_DIRECTORY ${mocks})
foreach(name IN ITEMS libcuda.so.1 libnvrtc.so.12 libcublas.so.12)
  file(CREATE_LINK ../libmock_cuda.so ${mocks}/${name} SYMBOLIC)
endforeach()
add_test(NAME gpu_mock_cuda COMMAND gpu_test "[primitives],[compiler],[driver]")
set_tests_properties(gpu_mock_cuda PROPERTIES DEPENDS gpu TIMEOUT 600
                     ENVIRONMENT "MUSTER_TEST_DEVICE=cuda;LD_LIBRARY_PATH=${mocks};VIRTUAL_ENV=")

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA toolkit: the tests will not compile kernels with NVRTC")
  return()
endif()

# The driver against NVIDIA's headers, which checks each of our declarations.
file(GLOB driver ${PROJECT_SOURCE_DIR}/muster/gpu/drivers/cuda_*.cc)
add_library(cuda_driver_with_headers OBJECT ${driver})
target_link_libraries(cuda_driver_with_headers PRIVATE muster::gpu)
target_include_directories(cuda_driver_with_headers SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(cuda_driver_with_headers PRIVATE MUSTER_CUDA_HEADERS)
target_compile_options(cuda_driver_with_headers PRIVATE -O0)
set_target_properties(cuda_driver_with_headers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(nvrtc_test nvrtc_test.cc)
target_link_libraries(nvrtc_test PRIVATE muster_test_main muster::gpu)
target_compile_definitions(nvrtc_test PRIVATE MUSTER_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR})
add_dependencies(nvrtc_test mock_cuda)
add_test(NAME gpu_nvrtc COMMAND nvrtc_test)
set_tests_properties(gpu_nvrtc PROPERTIES FIXTURES_REQUIRED gpu_kernels TIMEOUT 600
                     ENVIRONMENT "MUSTER_KEEP_KERNELS=${kept_kernels};LD_LIBRARY_PATH=${CUDAToolkit_LIBRARY_DIR}")
