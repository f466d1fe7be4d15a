/* The unit tests: each file adds its tests to a case of its own. */
#pragma once

#include <check.h>
#include <linux/filter.h>
#include <string.h>

#include "base/error.h"

void credential_plan_tests(TCase *tests);
void descriptor_tests(TCase *tests);
void descriptor_seccomp_tests(TCase *tests);
void fleet_ordering_tests(TCase *tests);
void fleet_simulation_tests(TCase *tests);
void frame_tests(TCase *tests);
void frame_seccomp_tests(TCase *tests);
void key_tests(TCase *tests);
void lease_simulation_tests(TCase *tests);
void lease_tests(TCase *tests);
void library_tests(TCase *tests);
void settings_tests(TCase *tests);
void slot_tests(TCase *tests);
void store_tests(TCase *tests);
void text_tests(TCase *tests);
void time_saved_tests(TCase *tests);

/* A fresh folder for each test, which goes with the run. */
const char *scratch_folder(void);

/* For the rest of this test's process. Its case needs the tag "seccomp". */
void seccomp_install(struct sock_filter *steps, unsigned short count);

#define assert_ok(step) ck_assert_msg((step) == ONCECACHE_OK, "%s: %s", #step, error_message())

#define assert_holds(text, words)                                                                  \
    ck_assert_msg(strstr(text, words), "'%s' does not hold '%s'", text, words)

#define assert_fails(step, status, words)                                                          \
    do {                                                                                           \
        ck_assert_int_eq(step, status);                                                            \
        assert_holds(error_message(), words);                                                      \
    } while (0)
