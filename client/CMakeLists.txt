# ---- liboncecache ----

add_library(library_parts OBJECT
    lib/attachments.c lib/client.c lib/compile.c lib/draft.c lib/dumps.c lib/entry.c lib/fatbin.c
    lib/fatbin_cuda.c lib/fatbin_hip.c lib/forks.c lib/keeper.c lib/key.c lib/lease.c lib/link.c
    lib/publish.c lib/request.c lib/tree.c)
target_link_libraries(library_parts PUBLIC proto)

add_library(oncecache_shared SHARED)
target_link_libraries(oncecache_shared PRIVATE library_parts proto)
set_target_properties(oncecache_shared PROPERTIES
    OUTPUT_NAME oncecache VERSION ${PROJECT_VERSION} SOVERSION 0)
# nodelete: a lease's thread may be running when a program calls dlclose().
target_link_options(oncecache_shared PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/lib/exports.map LINKER:-z,nodelete)

# An archive shows every global name of its members, so they are merged into one that hides ours.
add_custom_command(
    OUTPUT oncecache.o
    COMMAND ${CMAKE_LINKER} -r -o oncecache.o $<TARGET_OBJECTS:library_parts> $<TARGET_OBJECTS:proto>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden oncecache.o
    DEPENDS library_parts proto $<TARGET_OBJECTS:library_parts> $<TARGET_OBJECTS:proto>
    COMMAND_EXPAND_LISTS)
add_library(oncecache_static STATIC oncecache.o)
target_link_libraries(oncecache_static INTERFACE
    PkgConfig::crypto PkgConfig::protobuf Threads::Threads)
set_target_properties(oncecache_static PROPERTIES
    OUTPUT_NAME oncecache LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# ---- oncecache ----

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
add_executable(oncecache
    cli/adapters.c cli/admin.c cli/child.c cli/command.c cli/entries.c cli/exec.c cli/json.c cli/key.c cli/launch.c
    cli/main.c cli/output.c cli/overlap.c cli/query.c cli/retention.c cli/run.c cli/stats.c cli/store.c
    cli/transfer.c cli/verify.c)
target_link_libraries(oncecache PRIVATE library_parts proto PkgConfig::jansson)
file(RELATIVE_PATH python_from_bin /${CMAKE_INSTALL_BINDIR} /${ONCECACHE_PYTHON_DIR})
target_compile_definitions(oncecache PRIVATE PYTHON_FOLDER_FROM_BIN="${python_from_bin}")
install(TARGETS oncecache)
add_subdirectory(cc)
add_subdirectory(fatbin)

# ---- The Python package, which `oncecache run` puts on PYTHONPATH ----

file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/oncecache)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/${ONCECACHE_PYTHON_DIR}
     SYMBOLIC)

add_subdirectory(examples)
