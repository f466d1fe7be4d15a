find_package(CUDAToolkit QUIET)
if(TARGET CUDA::nvrtc)
    add_executable(nvrtc_example nvrtc.c)
    # Not CUDA::nvrtc, which brings in the driver, and so would need a GPU host to start.
    target_include_directories(nvrtc_example SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(nvrtc_example PRIVATE
        oncecache_shared ${CUDA_nvrtc_LIBRARY} ${CMAKE_DL_LIBS})
    set_target_properties(nvrtc_example PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endif()
