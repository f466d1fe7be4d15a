# The preload library. preload.h says why it is built so differently from all else.
#
# LD_PRELOAD names it as preload/$PLATFORM/NAME, and ld.so puts in the platform of each process. So
# a 32-bit program finds an empty library of its own kind, where it would otherwise print an error.
# The copy in preload/ itself is for a shell that has expanded $PLATFORM to nothing. They are
# copies because a wheel holds no links.

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set(platforms x86_64 haswell xeon_phi)
    set(empty_platforms i586 i686)
else()
    set(platforms ${CMAKE_SYSTEM_PROCESSOR})
endif()

set(name liboncecache-preload.so)
set(folder ${PROJECT_BINARY_DIR}/${ONCECACHE_PRELOAD_DIR})

sources_find(sources *.c)
add_library(preload MODULE ${sources})
target_compile_options(preload PRIVATE
    -fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE -ffreestanding -O2 -fno-lto)
# The helpers for atomics would bring a constructor and a strong import.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    include(CheckCCompilerFlag)
    check_c_compiler_flag(-mno-outline-atomics has_outline_atomics)
    target_compile_options(preload PRIVATE $<$<BOOL:${has_outline_atomics}>:-mno-outline-atomics>)
endif()
target_link_options(preload PRIVATE -fno-sanitize=all -nostdlib LINKER:-z,now,-z,noexecstack
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/nvrtc.map)
set_target_properties(preload PROPERTIES
    OUTPUT_NAME ${name} PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${folder})
install(TARGETS preload DESTINATION ${ONCECACHE_PRELOAD_DIR})

configure_file(before-libasan.txt ${folder}/before-libasan.so/README COPYONLY)
install(FILES ${folder}/before-libasan.so/README DESTINATION ${ONCECACHE_PRELOAD_DIR}/before-libasan.so)

foreach(platform ${platforms})
    add_custom_command(TARGET preload POST_BUILD
        COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}/${platform}
        COMMAND ${CMAKE_COMMAND} -E copy ${folder}/${name} ${folder}/${platform})
    install(TARGETS preload DESTINATION ${ONCECACHE_PRELOAD_DIR}/${platform})
endforeach()

foreach(platform ${empty_platforms})
    add_custom_command(TARGET preload POST_BUILD
        COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}/${platform}
        COMMAND ${CMAKE_C_COMPILER} -m32 -shared -nostdlib -s -Wl,-z,noexecstack,-z,relro,-z,now
                -x assembler /dev/null -o ${folder}/${platform}/${name})
    install(FILES ${folder}/${platform}/${name} DESTINATION ${ONCECACHE_PRELOAD_DIR}/${platform})
endforeach()
