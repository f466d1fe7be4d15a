add_executable(engine_driver driver.c)
target_link_libraries(engine_driver PRIVATE engines proto)
