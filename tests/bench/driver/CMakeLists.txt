pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
add_executable(bench_driver main.c cache.c files.c limits.c servers.c support.c)
target_link_libraries(bench_driver PRIVATE oncecache_shared PkgConfig::crypto PkgConfig::zstd)
