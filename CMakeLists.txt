cmake_minimum_required(VERSION 3.22)
project(mxpool VERSION 0.1.0 LANGUAGES CXX)

set(MXPOOL_CUDA AUTO CACHE STRING "Build for GPUs: ON, OFF, or AUTO (if nvcc is found)")
set(MXPOOL_PYTHON AUTO CACHE STRING "Build the Python package: ON, OFF, or AUTO (if nanobind is found)")
set(MXPOOL_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
option(MXPOOL_TESTS "Build the tests and the CUDA emulator" OFF)
option(MXPOOL_BENCHMARKS "Build the benchmarks" OFF)
option(MXPOOL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Compilers.cmake)
include(cmake/Dependencies.cmake)

set(MXPOOL_HOST_SOURCES
  storage/array/buffer.cc
  storage/array/dense_array.cc
  storage/array/shape.cc
  storage/base/byte_size.cc
  storage/base/fork.cc
  storage/base/spinning_mutex.cc
  storage/base/text.cc
  storage/device/device.cc
  storage/device/host/host_device.cc
  storage/device/host/host_memory.cc
  storage/device/host/machine.cc
  storage/device/host/threads.cc
  storage/device/stream.cc
  storage/io/atomic_file.cc
  storage/io/npy.cc
  storage/io/table_reader.cc
  storage/io/trace_reader.cc
  storage/mxnet/backend.cc
  storage/mxnet/spill_files.cc
  storage/pool/block_map.cc
  storage/pool/heap.cc
  storage/pool/pool.cc
  storage/pool/registry.cc
  storage/pool/replay.cc
  storage/pool/report.cc
  storage/pool/segment.cc
  storage/pool/trace_writer.cc
  ops/convert/convert_array.cc
  ops/core/chunk_reader.cc
  ops/core/consumers.cc
  ops/core/copy.cc
  ops/core/copy_cpu.cc
  ops/core/expr.cc
  ops/core/interrupt.cc
  ops/core/ndarray.cc
  ops/core/planner.cc
  ops/core/region.cc
  ops/core/tile_reader.cc
  ops/core/upload.cc
  ops/elementwise/arange.cc
  ops/elementwise/cast.cc
  ops/elementwise/cast_cpu.cc
  ops/embedding/ids.cc
  ops/embedding/take.cc
  ops/indexing/selection.cc
  ops/shape/axis_groups.cc
  ops/shape/broadcast.cc
  ops/shape/reshape.cc
  ops/shape/reshape_codes.cc
  ops/shape/slice.cc
  ops/sparse/nonzero_rows.cc
  ops/sparse/row_index.cc
  ops/sparse/row_index_cpu.cc
  ops/sparse/row_sparse.cc
)
# These see CUDA's headers. The tests build them a second time, against the emulator.
set(MXPOOL_CUDA_SOURCES
  storage/device/cuda/cuda_device.cc
  storage/device/cuda/cuda_pages.cc
  storage/device/cuda/cuda_stream.cc
  storage/device/cuda/kernel_loaders.cc
  storage/device/cuda/runtime.cc
  ops/core/copy_gpu.cu
  ops/elementwise/elementwise_gpu.cu
  ops/embedding/ids_gpu.cu
  ops/sparse/sparse_gpu.cu
)
list(TRANSFORM MXPOOL_HOST_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM MXPOOL_CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)

add_library(mxpool_headers INTERFACE)
target_include_directories(mxpool_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(mxpool_headers INTERFACE mxpool_dmlc mxpool_options Threads::Threads ${CMAKE_DL_LIBS})

function(mxpool_add_host_objects name with_cuda)
  add_library(${name} OBJECT ${MXPOOL_HOST_SOURCES})
  target_link_libraries(${name} PUBLIC mxpool_headers PRIVATE hwy::hwy)
  if(with_cuda)
    target_compile_definitions(${name} PUBLIC MXPOOL_WITH_CUDA)
  endif()
endfunction()

# Exports namespace mxpool alone: libmxnet, which may share the process, has its own dmlc-core.
function(mxpool_add_shared_library name folder)
  add_library(${name} SHARED)
  target_link_libraries(${name} PUBLIC mxpool_headers PRIVATE ${ARGN})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
                                      LINKER:-Bsymbolic-functions)
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME mxpool LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${exports})
endfunction()

mxpool_add_host_objects(mxpool_host ${MXPOOL_HAS_CUDA})
set(MXPOOL_OBJECTS mxpool_host)
if(MXPOOL_HAS_CUDA)
  add_library(mxpool_cuda OBJECT ${MXPOOL_CUDA_SOURCES})
  target_link_libraries(mxpool_cuda PUBLIC mxpool_host CUDA::cudart_static)
  list(APPEND MXPOOL_OBJECTS mxpool_cuda)
endif()

# The package can be imported from the build tree, with PYTHONPATH=<build>/python.
set(MXPOOL_PACKAGE_DIR ${PROJECT_BINARY_DIR}/python/mxpool)
mxpool_add_shared_library(mxpool ${MXPOOL_PACKAGE_DIR} ${MXPOOL_OBJECTS})

# initfirst: see storage/mxnet/plugin.cc.
add_library(mxpool_mxnet SHARED storage/mxnet/plugin.cc)
target_link_libraries(mxpool_mxnet PRIVATE mxpool)
target_link_options(mxpool_mxnet PRIVATE LINKER:-z,initfirst LINKER:-z,nodelete
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/storage/mxnet/exports.map LINKER:--enable-new-dtags)
set_target_properties(mxpool_mxnet PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${MXPOOL_PACKAGE_DIR} INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  install(TARGETS mxpool mxpool_mxnet LIBRARY DESTINATION mxpool)
else()
  include(GNUInstallDirs)
  install(TARGETS mxpool mxpool_mxnet)
endif()

add_subdirectory(python_bindings)
if(MXPOOL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MXPOOL_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
