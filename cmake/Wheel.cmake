# Stands in for Install.cmake when pip builds. The prefix is then site-packages/oncecache/_prefix.
#
# The prefix has a copy of the Python package of its own. That is what `oncecache run` gives the
# job's Python, which may be another one and must not see the rest of this site-packages.

install(DIRECTORY client/python/ DESTINATION ${ONCECACHE_PYTHON_DIR}
        PATTERN __pycache__ EXCLUDE PATTERN *.dist-info EXCLUDE)

# The wheel's builder drops every .dist-info but its own. Python reads the older form just as well.
set(hooks client/python/oncecache_hooks-1.dist-info)
set(installed_hooks ${ONCECACHE_PYTHON_DIR}/oncecache_hooks-1.egg-info)
install(FILES ${hooks}/entry_points.txt DESTINATION ${installed_hooks})
install(FILES ${hooks}/METADATA DESTINATION ${installed_hooks} RENAME PKG-INFO)

# A wheel holds no links, so the file itself gets the name that is looked for.
get_target_property(soversion oncecache_shared SOVERSION)
set_target_properties(oncecache_shared PROPERTIES VERSION ${soversion})
install(TARGETS oncecache_shared LIBRARY NAMELINK_SKIP)

add_executable(launcher packaging/launcher.c)
foreach(name oncecache oncecached)
    install(PROGRAMS $<TARGET_FILE:launcher> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${name})
endforeach()
