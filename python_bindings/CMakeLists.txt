if(NOT MXPOOL_PYTHON)
  return()
endif()

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  set(remedy "The Python package needs Python 3.10 or later with its headers (python3-dev), "
             "and nanobind (pip install nanobind)")
  if(NOT MXPOOL_PYTHON STREQUAL "AUTO")
    message(FATAL_ERROR ${remedy})
  endif()
  message(STATUS ${remedy} ": building without it")
  return()
endif()

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT DLPACK_INCLUDE_DIR)
  mxpool_fetch(dlpack libdlpack-dev https://github.com/dmlc/dlpack/archive/refs/tags/v1.1.tar.gz
               2e3b94b55825c240cc58e6721e15b449978cbae21a2a4caa23058b0157ee2fb3)
  set(DLPACK_INCLUDE_DIR ${dlpack_SOURCE_DIR}/include)
endif()

file(GLOB sources CONFIGURE_DEPENDS module/*.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
mxpool_compile_by_folder(_core)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ${MXPOOL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core PRIVATE mxpool)
add_dependencies(_core _hooks mxpool_preload mxpool_mxnet mxpool_torch mxpool_tensorflow)
target_compile_definitions(_core PRIVATE MXPOOL_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS hooks/*.cc)
Python_add_library(_hooks MODULE WITH_SOABI ${sources})
mxpool_compile_by_folder(_hooks)
target_link_libraries(_hooks PRIVATE mxpool)

# A run path, unlike an rpath, lets the tests put the emulator's libmxpool first.
target_link_options(_core PRIVATE LINKER:--enable-new-dtags)
target_link_options(_hooks PRIVATE LINKER:--enable-new-dtags)
set_target_properties(_core _hooks PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${MXPOOL_PACKAGE_DIR} INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  install(TARGETS _core _hooks LIBRARY DESTINATION mxpool)
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/mxpool mxpool/*)
  list(REMOVE_ITEM entries __pycache__)
  file(MAKE_DIRECTORY ${MXPOOL_PACKAGE_DIR})
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/mxpool/${entry} ${MXPOOL_PACKAGE_DIR}/${entry}
         SYMBOLIC)
  endforeach()
endif()
