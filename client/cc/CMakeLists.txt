# `oncecache cc`. Its parsers stand apart from the command, so that tests and fuzzers can link them.
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
add_library(cc_parts STATIC
    arena.c call.c flags_gcc.c flags_nvcc.c manifest.c mentions.c plan.c preprocessed.c quoting.c
    refusal.c script.c words.c)
target_link_libraries(cc_parts PUBLIC proto PRIVATE PkgConfig::zstd)

target_sources(oncecache PRIVATE
    command.c contents.c deliver.c environment.c inputs.c notes.c place.c probe.c recall.c survey.c
    survey_gcc.c survey_nvcc.c transcript.c watch.c)
target_link_libraries(oncecache PRIVATE cc_parts)
