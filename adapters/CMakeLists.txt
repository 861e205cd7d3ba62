# Each is loaded ahead of its framework. They see only the C interface, and no framework's headers.
foreach(framework torch tensorflow)
  set(name mxpool_${framework})
  add_library(${name} SHARED ${framework}.cc)
  target_link_libraries(${name} PRIVATE mxpool)
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--enable-new-dtags)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${MXPOOL_PACKAGE_DIR} INSTALL_RPATH $ORIGIN)
endforeach()
target_sources(mxpool_torch PRIVATE torch_gate.cc)
