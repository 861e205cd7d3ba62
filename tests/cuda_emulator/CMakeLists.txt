add_library(cuda_emulator OBJECT block.cc driver.cc launch.cc machine.cc math.cc memory.cc ptx.cc
                                 shadow.cc streams.cc)
foreach(name cbrt erf erfc exp expm1 log log10 log1p log2 pow tanh)
  target_link_options(cuda_emulator PUBLIC LINKER:--wrap=${name},--wrap=${name}f)
endforeach()
target_include_directories(cuda_emulator PUBLIC include)
target_link_libraries(cuda_emulator PUBLIC mxpool_headers)

# GCC's hooks for a race checker show the emulator each load, store and atomic. Those for an address
# checker would hide the store in `x += 1`.
set(access_hooks "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT MXPOOL_SANITIZE)
  set(access_hooks -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 -g1)
  target_sources(cuda_emulator PRIVATE hooks.cc traffic.cc)
  target_compile_definitions(cuda_emulator PUBLIC CUDA_EMULATOR_SEES_ACCESSES)
endif()
set(access_hooks ${access_hooks} PARENT_SCOPE)
mxpool_compile_by_folder(cuda_emulator)  # after the hooks, so that the checks are inlined in them

# A library of .cu files as host C++, in which a misaligned access traps, as it does on a GPU.
function(cuda_emulator_add_kernels name)
  add_library(${name} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_compile_options(${name} PRIVATE -fno-strict-aliasing -fsanitize=alignment
    -fsanitize-undefined-trap-on-error -Wno-unknown-pragmas ${access_hooks})
  target_link_libraries(${name} PUBLIC cuda_emulator)
  target_compile_definitions(${name} PUBLIC MXPOOL_WITH_CUDA)
  mxpool_compile_by_folder(${name})
endfunction()

# The product's own CUDA sources, unchanged.
set(kernels ${MXPOOL_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
cuda_emulator_add_kernels(mxpool_emulated_kernels ${kernels})
list(REMOVE_ITEM MXPOOL_CUDA_SOURCES ${kernels})
add_library(mxpool_emulated_cuda OBJECT ${MXPOOL_CUDA_SOURCES})
target_link_libraries(mxpool_emulated_cuda PUBLIC cuda_emulator)
target_compile_definitions(mxpool_emulated_cuda PUBLIC MXPOOL_WITH_CUDA)
mxpool_compile_by_folder(mxpool_emulated_cuda)

set(objects cuda_emulator mxpool_emulated_cuda mxpool_emulated_kernels)
if(MXPOOL_HAS_CUDA)
  list(APPEND objects mxpool_host)
else()
  mxpool_add_host_objects(mxpool_emulated_host ON)
  list(APPEND objects mxpool_emulated_host)
endif()
set(MXPOOL_EMULATED_OBJECTS ${objects} PARENT_SCOPE)

# Python uses it in place of the real one with LD_LIBRARY_PATH=<build>/emulator.
mxpool_add_shared_library(mxpool_emulated ${PROJECT_BINARY_DIR}/emulator ${objects})
