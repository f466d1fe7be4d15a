pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET libuv lmdb libzstd inih libsystemd)

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::daemon_libraries)
check_c_source_compiles("#include <ini.h>\nint main(void) { return ini_max_line; }" INIH_HAS_OPTIONS)

add_subdirectory(fleet/engines)

# Apart from main(), so that unit tests can link it.
add_library(daemon_parts OBJECT
    base/scratch.c base/config.c base/log.c base/members.c base/settings.c base/systemd.c base/task.c
    cache/access.c cache/journal.c cache/leases.c cache/quotas.c cache/rejections.c cache/tally.c
    cache/routines.c cache/slot.c cache/worth.c
    fleet/cargo.c fleet/conveyor.c fleet/crew.c fleet/fleet.c fleet/herald.c fleet/names.c
    fleet/probe.c fleet/routine_trip.c fleet/secrets.c fleet/unpacker.c fleet/visit.c
    server/admission.c server/connection.c server/discard.c server/listener.c server/receipts.c
    server/server.c
    service/accounts.c service/activity.c service/errand.c service/errands.c service/fetch.c
    service/convoy.c service/foresight.c service/lookups.c
    service/remote.c service/history.c service/inspect.c
    service/keys.c service/metrics_file.c service/notes.c service/publish.c service/service.c
    service/session.c service/statistics.c service/upkeep.c service/verify.c service/watch.c
    store/audit.c store/batch.c store/catalog.c store/codec.c store/crash.c store/database.c
    store/entry.c store/environment.c store/folder.c store/hits.c store/ledger.c store/load.c
    store/memory.c store/records.c store/room.c store/save.c store/streams.c store/survey.c
    store/tables.c store/writer.c)
target_compile_definitions(daemon_parts PRIVATE $<$<BOOL:${INIH_HAS_OPTIONS}>:INIH_HAS_OPTIONS>)
target_link_libraries(daemon_parts PUBLIC engines proto PkgConfig::daemon_libraries)

add_executable(oncecached main.c arguments.c reload.c)
target_link_libraries(oncecached PRIVATE daemon_parts engines proto)
install(TARGETS oncecached)

add_executable(daemon_manual manual.c arguments.c)
target_link_libraries(daemon_manual PRIVATE daemon_parts engines proto)
set_target_properties(daemon_manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(man ${PROJECT_BINARY_DIR}/share/man)
add_custom_command(TARGET daemon_manual POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E make_directory ${man}/man5 ${man}/man8
    COMMAND daemon_manual 5 > ${man}/man5/oncecached.conf.5
    COMMAND daemon_manual 8 > ${man}/man8/oncecached.8)
install(DIRECTORY ${man}/man5 ${man}/man8 TYPE MAN)
