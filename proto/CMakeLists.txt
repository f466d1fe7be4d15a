find_program(PROTOC NAMES protoc-c protoc REQUIRED)

set(schemas activity.proto entry.proto fleet.proto wire.proto store.proto)
list(TRANSFORM schemas REPLACE "\\.proto$" ".pb-c.c" OUTPUT_VARIABLE generated)
list(TRANSFORM schemas REPLACE "\\.proto$" ".pb-c.h" OUTPUT_VARIABLE generated_headers)
add_custom_command(
    OUTPUT ${generated} ${generated_headers}
    COMMAND ${PROTOC} --c_out=${CMAKE_CURRENT_BINARY_DIR} ${schemas}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${schemas})

add_library(proto OBJECT
    ${generated}
    counters.c digest.c error.c files.c frame_read.c frame_write.c huge_pages.c inbox.c message.c
    metrics.c parts.c payload.c places.c roff.c spelling.c text.c units.c)
target_include_directories(proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(proto PUBLIC PkgConfig::crypto PkgConfig::protobuf Threads::Threads)

# SOURCE_DATE_EPOCH fixes it, for builds that must be reproducible.
string(TIMESTAMP today %Y-%m-%d UTC)
set_source_files_properties(roff.c PROPERTIES COMPILE_DEFINITIONS BUILD_DATE="${today}")
