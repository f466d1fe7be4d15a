cmake_minimum_required(VERSION 3.18)
project(oncecache VERSION 0.1.0 DESCRIPTION "Compile once per host, load everywhere" LANGUAGES C)

option(ONCECACHE_TESTS "Build the tests" OFF)
option(ONCECACHE_WERROR "Treat warnings as errors" OFF)
set(ONCECACHE_SANITIZE "" CACHE STRING "address (with undefined behaviour), thread, fuzzer, or empty")
set(ONCECACHE_PYTHONS python3 CACHE STRING "The Pythons that installing byte-compiles for")

# One layout on every distribution, unless a packager says otherwise. Not a PATH, for which CMake
# would take -DCMAKE_INSTALL_LIBDIR=lib64 as relative to the working folder.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, below the prefix")
if(SKBUILD)
    # Beside the bin/ that pip puts on PATH, which is where man and the shells look.
    set(CMAKE_INSTALL_DATAROOTDIR ${SKBUILD_DATA_DIR}/share)
endif()
include(GNUInstallDirs)
if(IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR})
    file(RELATIVE_PATH CMAKE_INSTALL_LIBDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_LIBDIR})
endif()
include(cmake/Flags.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET libprotobuf-c)
include(cmake/Sha256.cmake)

# A build folder is laid out like an installed prefix, so both find their parts in the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(ONCECACHE_PYTHON_DIR ${CMAKE_INSTALL_LIBDIR}/oncecache/python)
set(ONCECACHE_PRELOAD_DIR ${CMAKE_INSTALL_LIBDIR}/oncecache/preload)

# sources_find(VARIABLE PATTERN...): the matching files in this folder and below it.
function(sources_find variable)
    file(GLOB_RECURSE found RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${ARGN})
    set(${variable} ${found} PARENT_SCOPE)
endfunction()

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(daemon)
add_subdirectory(client)
install(FILES monitoring/alerts.yml monitoring/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/oncecache)
if(SKBUILD)
    include(cmake/Wheel.cmake)
else()
    add_subdirectory(systemd)
    include(cmake/Install.cmake)
endif()
if(ONCECACHE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
