cmake_minimum_required(VERSION 3.22)
project(mxpool VERSION 0.2.0 LANGUAGES CXX)

set(MXPOOL_CUDA AUTO CACHE STRING "Build for GPUs: ON, OFF, or AUTO (if nvcc is found)")
set(MXPOOL_PYTHON AUTO CACHE STRING "Build the Python package: ON, OFF, or AUTO (if nanobind is found)")
set(MXPOOL_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
set(MXPOOL_SKIP_VECTORS "" CACHE STRING "Highway targets to leave out, such as SSE4;AVX3")
option(MXPOOL_TESTS "Build the tests and the CUDA emulator" OFF)
option(MXPOOL_BENCHMARKS "Build the benchmarks" OFF)
option(MXPOOL_UNITY "Compile each folder's sources together, which is quicker from cold" ON)
option(MXPOOL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Compilers.cmake)
include(cmake/Dependencies.cmake)

# The CUDA sources see CUDA's headers. The tests build them a second time, against the emulator.
file(GLOB_RECURSE MXPOOL_CUDA_SOURCES CONFIGURE_DEPENDS storage/device/cuda/*.cc ops/*.cu)
file(GLOB_RECURSE MXPOOL_HOST_SOURCES CONFIGURE_DEPENDS storage/*.cc ops/*.cc cpp_api/*.cc)
file(GLOB MXPOOL_PRELOAD_SOURCES CONFIGURE_DEPENDS storage/preload/*.cc)
list(REMOVE_ITEM MXPOOL_HOST_SOURCES ${MXPOOL_CUDA_SOURCES} ${MXPOOL_PRELOAD_SOURCES}
                                     ${PROJECT_SOURCE_DIR}/storage/mxnet/plugin.cc)

set(cuda_build "none")
if(MXPOOL_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set(cuda_build "${CMAKE_CUDA_COMPILER_VERSION} for ${architectures}")
endif()
configure_file(cmake/build_facts.h.in generated/build_facts.h)

add_library(mxpool_headers INTERFACE)
target_include_directories(mxpool_headers INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mxpool_headers INTERFACE mxpool_dmlc mxpool_options Threads::Threads ${CMAKE_DL_LIBS})

function(mxpool_add_objects name with_cuda)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC mxpool_headers PRIVATE hwy::hwy nlohmann_json::nlohmann_json)
  target_include_directories(${name} PRIVATE ${PROJECT_BINARY_DIR}/generated)
  target_include_directories(${name} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
  if(with_cuda)
    target_compile_definitions(${name} PUBLIC MXPOOL_WITH_CUDA)
  endif()
  mxpool_compile_by_folder(${name})
endfunction()

function(mxpool_add_host_objects name with_cuda)
  # These sources describe operators and never loop over values, so -O3 would only slow the build.
  set(descriptive "/ops/(mxnet/.*|families/explain/.*|families/.*/(functions|gradients)\\.cc)$")
  set(light ${MXPOOL_HOST_SOURCES})
  list(FILTER light INCLUDE REGEX ${descriptive})
  list(FILTER MXPOOL_HOST_SOURCES EXCLUDE REGEX ${descriptive})
  mxpool_add_objects(${name} ${with_cuda} ${MXPOOL_HOST_SOURCES})
  mxpool_add_objects(${name}_catalog ${with_cuda} ${light})
  if(NOT MXPOOL_SANITIZE)
    target_compile_options(${name}_catalog PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  # The library binds its own functions, so they may be inlined though they are exported.
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  target_sources(${name} INTERFACE $<TARGET_OBJECTS:${name}_catalog>)
  target_precompile_headers(${name} PRIVATE <algorithm> <atomic> <charconv> <cmath> <functional>
    <map> <memory> <mutex> <optional> <string> <unordered_map> <vector> <dmlc/logging.h>)
endfunction()

# Exports namespace mxpool alone: libmxnet, which may share the process, has its own dmlc-core.
function(mxpool_add_shared_library name folder)
  add_library(${name} SHARED)
  target_link_libraries(${name} PUBLIC $<BUILD_INTERFACE:mxpool_headers> PRIVATE ${ARGN})
  target_compile_features(${name} INTERFACE cxx_std_17)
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

add_library(mxpool_preload SHARED ${MXPOOL_PRELOAD_SOURCES})
mxpool_compile_by_folder(mxpool_preload)
target_link_libraries(mxpool_preload PRIVATE mxpool rt)
# Without these, the compiler may turn the code of one allocating function into a call of another.
target_compile_options(mxpool_preload PRIVATE -fno-builtin-malloc -fno-builtin-calloc
                                              -fno-builtin-realloc -fno-builtin-free)
target_link_options(mxpool_preload PRIVATE LINKER:-z,now LINKER:--no-undefined LINKER:-Bsymbolic-functions
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/storage/preload/exports.map LINKER:--enable-new-dtags)
set_target_properties(mxpool_preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${MXPOOL_PACKAGE_DIR} INSTALL_RPATH $ORIGIN)

add_subdirectory(adapters)

include(cmake/Install.cmake)

add_subdirectory(python_bindings)
if(MXPOOL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MXPOOL_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
