# Installs what other people's programs build on: the library, the files by which pkg-config and
# CMake find it, and the Python package. Nothing here names the prefix, so that it can be moved.

include(CMakePackageConfigHelpers)

# ---- The library ----

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oncecache)
set_target_properties(oncecache_shared PROPERTIES EXPORT_NAME oncecache)
get_target_property(static_needs oncecache_static INTERFACE_LINK_LIBRARIES)
set_target_properties(oncecache_static PROPERTIES EXPORT_NAME static INTERFACE_LINK_LIBRARIES
    "$<BUILD_INTERFACE:${static_needs}>;$<INSTALL_INTERFACE:oncecache::static_needs>")
foreach(kind shared static)
    install(TARGETS oncecache_${kind} EXPORT oncecache-${kind}
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT oncecache-${kind} NAMESPACE oncecache:: DESTINATION ${package_folder})
endforeach()
install(DIRECTORY include/oncecache TYPE INCLUDE)

# Later versions add to the API and change nothing.
write_basic_package_version_file(oncecache-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/oncecache-config.cmake ${PROJECT_BINARY_DIR}/oncecache-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/oncecache.pc.in oncecache.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/oncecache.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# ---- The Python package ----

install(DIRECTORY client/python/ DESTINATION ${ONCECACHE_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)
configure_file(cmake/ByteCompile.cmake.in ByteCompile.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/ByteCompile.cmake)
