# `oncecache units`. Its readers stand apart from the command, so that the fuzzer can link them.
pkg_check_modules(fatbin_libraries REQUIRED IMPORTED_TARGET libelf libzstd zlib)

add_library(fatbin_parts OBJECT compressed.c scan.c)
target_link_libraries(fatbin_parts PUBLIC proto PkgConfig::fatbin_libraries)

target_sources(oncecache PRIVATE command.c)
target_link_libraries(oncecache PRIVATE fatbin_parts)
