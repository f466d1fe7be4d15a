# The examples, as a project of their own that uses an installed oncecache:
#   cmake -S client/examples -B B -DCMAKE_PREFIX_PATH=PREFIX [-DSTATIC=ON] && cmake --build B
cmake_minimum_required(VERSION 3.18)

if(TARGET oncecache_shared) # as part of oncecache's own build, which needs no C++ compiler
    set(library oncecache_shared)
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
else()
    project(oncecache_examples LANGUAGES C CXX)
    option(STATIC "Link the static library" OFF)
    if(STATIC)
        find_package(oncecache 0.1 REQUIRED COMPONENTS static)
        set(library oncecache::static)
    else()
        find_package(oncecache 0.1 REQUIRED)
        set(library oncecache::oncecache)
    endif()

    add_executable(formula_example formula.cc)
    target_compile_features(formula_example PRIVATE cxx_std_17)
    target_link_libraries(formula_example PRIVATE ${library} ${CMAKE_DL_LIBS})
endif()

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::nvrtc)
    add_executable(nvrtc_example nvrtc.c)
    # Not CUDA::nvrtc, which brings in the driver, and so would need a GPU host to start.
    target_include_directories(nvrtc_example SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_definitions(nvrtc_example PRIVATE _GNU_SOURCE)
    target_link_libraries(nvrtc_example PRIVATE ${library} ${CUDA_nvrtc_LIBRARY} ${CMAKE_DL_LIBS})
endif()
