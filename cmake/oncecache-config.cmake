# find_package(oncecache) gives the shared library, oncecache::oncecache. With COMPONENTS static it
# also gives oncecache::static, for which libcrypto and protobuf-c must be found.

cmake_policy(VERSION 3.11...3.25)
include("${CMAKE_CURRENT_LIST_DIR}/oncecache-shared.cmake")

if("static" IN_LIST oncecache_FIND_COMPONENTS AND NOT TARGET oncecache::static)
    find_package(Threads QUIET)
    find_library(oncecache_crypto_LIBRARY crypto)
    find_library(oncecache_protobuf_LIBRARY protobuf-c)
    mark_as_advanced(oncecache_crypto_LIBRARY oncecache_protobuf_LIBRARY)
    if(Threads_FOUND AND oncecache_crypto_LIBRARY AND oncecache_protobuf_LIBRARY)
        add_library(oncecache::static_needs INTERFACE IMPORTED)
        target_link_libraries(oncecache::static_needs INTERFACE
            "${oncecache_crypto_LIBRARY}" "${oncecache_protobuf_LIBRARY}" Threads::Threads)
        include("${CMAKE_CURRENT_LIST_DIR}/oncecache-static.cmake")
    endif()
endif()
if(TARGET oncecache::static)
    set(oncecache_static_FOUND TRUE)
endif()

foreach(oncecache_component IN LISTS oncecache_FIND_COMPONENTS)
    if(oncecache_FIND_REQUIRED_${oncecache_component} AND NOT oncecache_${oncecache_component}_FOUND)
        set(oncecache_FOUND FALSE)
        string(CONCAT oncecache_NOT_FOUND_MESSAGE "'${oncecache_component}' is not available. The "
               "one component is 'static', which needs the libraries crypto and protobuf-c.")
    endif()
endforeach()
