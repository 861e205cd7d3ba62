# A wheel holds the libraries beside the package. Anything else also gets headers and a CMake package.
if(SKBUILD)
  install(TARGETS mxpool mxpool_mxnet mxpool_torch mxpool_tensorflow mxpool_preload
          LIBRARY DESTINATION mxpool)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mxpool)

install(DIRECTORY include/mxpool TYPE INCLUDE)
install(TARGETS mxpool EXPORT mxpool INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS mxpool_mxnet mxpool_torch mxpool_tensorflow)
install(EXPORT mxpool NAMESPACE mxpool:: FILE mxpool-config.cmake DESTINATION ${package_dir})

write_basic_package_version_file(mxpool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mxpool-config-version.cmake DESTINATION ${package_dir})
