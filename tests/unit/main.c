#include <ftw.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/files.h"
#include "tests/unit/suites.h"

static char run_folder[] = "/tmp/oncecache-unit-XXXXXX";

const char *scratch_folder(void) {
    static char folder[PATH_MAX];

    assert_ok(path_format(folder, "%s/XXXXXX", run_folder));
    ck_assert_ptr_nonnull(mkdtemp(folder));
    return folder;
}

void seccomp_install(struct sock_filter *steps, unsigned short count) {
    struct sock_fprog filter = {.len = count, .filter = steps};

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static int node_remove(const char *path, const struct stat *found, int type, struct FTW *place) {
    (void)found, (void)type, (void)place;
    return remove(path);
}

int main(void) {
    static const struct {
        const char *name;
        void (*add)(TCase *tests);
        const char *tags; /* for CK_EXCLUDE_TAGS */
    } cases[] = {
        {"fleet orderings", fleet_ordering_tests},
        {"fleet simulation", fleet_simulation_tests},
        {"credential plan", credential_plan_tests},
        {"frame", frame_tests},
        {"key", key_tests},
        {"leases", lease_tests},
        {"lease simulation", lease_simulation_tests},
        {"library", library_tests},
        {"settings", settings_tests},
        {"slot", slot_tests},
        {"store", store_tests},
        {"text", text_tests},
        {"frame under seccomp", frame_seccomp_tests, "seccomp"},
        {"time saved", time_saved_tests},
        {"descriptors", descriptor_tests},
        {"descriptors under seccomp", descriptor_seccomp_tests, "seccomp"},
    };
    Suite *suite = suite_create("oncecache");

    if (!mkdtemp(run_folder)) {
        perror(run_folder);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TCase *tests = tcase_create(cases[i].name);
        tcase_set_timeout(tests, 180);
        tcase_set_tags(tests, cases[i].tags);
        cases[i].add(tests);
        suite_add_tcase(suite, tests);
    }

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(run_folder, node_remove, 16, FTW_DEPTH | FTW_PHYS);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
