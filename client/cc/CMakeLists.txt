# `oncecache cc`. Its parsers stand apart from the command, so that tests and fuzzers can link them.
add_library(cc_parts INTERFACE)
target_sources(oncecache PRIVATE command.c)
target_link_libraries(oncecache PRIVATE cc_parts)
