# Installs what other people's programs build on: the library and the Python package.

install(TARGETS oncecache_shared oncecache_static)
install(DIRECTORY include/oncecache TYPE INCLUDE)
install(DIRECTORY client/python/ DESTINATION ${ONCECACHE_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)
