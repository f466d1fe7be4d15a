/* What the library promises with no daemon at all. */
#include <signal.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/files.h"
#include "tests/unit/suites.h"

static oncecache_client *client;
static oncecache_key *key;
static oncecache_entry *entry;
static int warnings;
static char large[200 * KIB];

static void on_log(void *user, oncecache_log_level level, const char *message) {
    ck_assert_ptr_eq(user, &warnings);
    ck_assert_int_eq(level, ONCECACHE_LOG_WARNING);
    assert_holds(message, "compiling without the cache: cannot reach a daemon at");
    warnings++;
}

static void set_up(void) {
    char socket[PATH_MAX];

    assert_ok(path_format(socket, "%s/absent", scratch_folder()));
    assert_ok(oncecache_client_new(&client));
    assert_ok(oncecache_client_set_socket(client, socket));
    oncecache_client_set_log(client, on_log, &warnings);
    assert_ok(oncecache_key_from_digest("unit", (uint8_t[ONCECACHE_KEY_SIZE]){1}, &key));
}

static void tear_down(void) {
    oncecache_client_free(client);
    oncecache_key_free(key);
    oncecache_entry_free(entry);
}

static int compile_two_parts(void *user, oncecache_lease *lease, oncecache_draft *draft) {
    (void)user;
    ck_assert_str_eq(oncecache_lease_pass_reason(lease), "unavailable");
    memset(large, 'L', sizeof large);
    assert_ok(oncecache_draft_add(draft, "metadata", "abc", 3));
    assert_ok(oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, large, sizeof large));
    return 0;
}

static void assert_compiles(void) {
    size_t size;

    oncecache_entry_free(entry);
    ck_assert_int_eq(oncecache_get_or_compile(client, key, compile_two_parts, NULL, &entry),
                     ONCECACHE_COMPILED);
    const void *data = oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &size);
    ck_assert_uint_eq(size, sizeof large);
    ck_assert_uint_eq((uintptr_t)data % 64, 0);
    ck_assert(memcmp(data, large, size) == 0);
    ck_assert_str_eq(oncecache_entry_part_name(entry, 0), "metadata");
    ck_assert_ptr_null(oncecache_entry_part_name(entry, 2));
}

START_TEST(it_compiles_and_says_why_once) {
    assert_compiles();
    assert_compiles();
    ck_assert_int_eq(warnings, 1);
}

START_TEST(file_size_limit_raises_no_signal) {
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * KIB, 100 * KIB}), 0);
    assert_compiles();
}

static int compile_and_print(void *user, oncecache_lease *lease, oncecache_draft *draft) {
    int result = compile_two_parts(user, lease, draft);

    ck_assert_int_eq(write(STDOUT_FILENO, "stray", 5), -1);
    return result;
}

START_TEST(closed_stdout_does_not_become_the_executable) {
    close(STDOUT_FILENO);
    ck_assert_int_eq(oncecache_get_or_compile(client, key, compile_and_print, NULL, &entry),
                     ONCECACHE_COMPILED);
}

START_TEST(it_installs_no_signal_handler) {
    struct sigaction before[NSIG] = {0}, after = {0};

    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    assert_compiles();
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &after) == 0)
            ck_assert(after.sa_handler == before[number].sa_handler);
}

static int compile_nothing(void *result, oncecache_lease *lease, oncecache_draft *draft) {
    (void)lease, (void)draft;
    return *(int *)result;
}

START_TEST(callback_faults_are_errors) {
    ck_assert_int_eq(oncecache_get_or_compile(client, key, compile_nothing, &(int){7}, &entry),
                     ONCECACHE_E_COMPILE);
    assert_holds(oncecache_last_error(), "failed with status 7");
    ck_assert_int_eq(oncecache_get_or_compile(client, key, compile_nothing, &(int){0}, &entry),
                     ONCECACHE_E_INVALID);
    assert_holds(oncecache_last_error(), "no part named 'executable'");
    ck_assert_ptr_null(entry);
}

START_TEST(lookup_tells_an_absent_daemon_from_a_miss) {
    ck_assert_int_eq(oncecache_lookup(client, key, &entry), ONCECACHE_E_UNAVAILABLE);
}

START_TEST(only_a_request_with_a_hit_can_be_rejected) {
    oncecache_request *request;
    oncecache_lease *lease;

    assert_ok(oncecache_request_new(client, key, 0, &request));
    ck_assert_int_eq(oncecache_request_reject(request, "jit", "early"), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_request_wait(request, UINT64_MAX, &entry, &lease), ONCECACHE_PASS);
    ck_assert(oncecache_lease_cache_unavailable(lease));
    ck_assert_int_eq(oncecache_request_reject(request, "jit", "a pass"), ONCECACHE_E_INVALID);
    assert_holds(oncecache_last_error(), "has no hit");
    oncecache_lease_free(lease);
    oncecache_request_free(request);
}

START_TEST(missing_arguments_are_errors) {
    oncecache_lease *lease;

    ck_assert_int_eq(oncecache_fetch(NULL, key, 0, &entry, &lease), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_fetch(client, NULL, 0, &entry, &lease), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_fetch(client, key, 0, &entry, NULL), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_fetch_and_load(client, key, 0, "jit", NULL, NULL, &entry, &lease),
                     ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_file_digest(client, STDIN_FILENO, "file", NULL),
                     ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_publish(client, key, NULL), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_key_add_text(NULL, "unit", "x"), ONCECACHE_E_INVALID);
}

START_TEST(draft_that_lacks_a_part_is_not_published) {
    oncecache_draft *draft;

    assert_ok(oncecache_draft_new(&draft));
    assert_ok(oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, "x", 1));
    /* A failed attachment does not spoil the draft, but a failed required part does. */
    ck_assert_int_eq(oncecache_draft_attach(draft, "../up", "x", 1), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_draft_attach(draft, "executable", "x", 1), ONCECACHE_E_INVALID);
    ck_assert_int_eq(oncecache_draft_add_file(draft, "weights", "/no/such"), ONCECACHE_E_SYSTEM);
    ck_assert_int_eq(oncecache_publish(client, key, draft), ONCECACHE_E_SYSTEM);
    assert_holds(oncecache_last_error(), "/no/such");
    oncecache_draft_free(draft);
}

void library_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, it_compiles_and_says_why_once);
    tcase_add_test(tests, file_size_limit_raises_no_signal);
    tcase_add_test(tests, closed_stdout_does_not_become_the_executable);
    tcase_add_test(tests, it_installs_no_signal_handler);
    tcase_add_test(tests, callback_faults_are_errors);
    tcase_add_test(tests, lookup_tells_an_absent_daemon_from_a_miss);
    tcase_add_test(tests, only_a_request_with_a_hit_can_be_rejected);
    tcase_add_test(tests, missing_arguments_are_errors);
    tcase_add_test(tests, draft_that_lacks_a_part_is_not_published);
}
