/* Closing descriptors, with each of the means that a host may lack taken away in turn. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/syscall_numbers.h"
#include "tests/unit/suites.h"

/* Above check's own descriptors, and more than one read of /proc/self/fd lists. */
#define FIRST 100
#define LAST 500

static void assert_closes(void) {
    struct rlimit limit;

    for (int fd = FIRST - 1; fd <= LAST; fd++)
        ck_assert_int_eq(dup2(STDERR_FILENO, fd), fd);
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = FIRST;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);

    descriptors_close_from(FIRST);
    for (int fd = FIRST - 1; fd <= LAST; fd++)
        ck_assert_int_eq(fcntl(fd, F_GETFD) >= 0, fd < FIRST);
}

static void syscall_remove(unsigned number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    seccomp_install(steps, COUNT_OF(steps));
}

START_TEST(it_closes_from_the_first_on) {
    assert_closes();
}

START_TEST(it_needs_no_close_range) {
    syscall_remove(SYS_close_range);
    assert_closes();
}

START_TEST(it_needs_no_proc_either) {
    syscall_remove(SYS_close_range);
    syscall_remove(SYS_getdents64);
    assert_closes();
    /* At exit, LeakSanitizer would list this process's threads with the call that is gone. */
    _exit(EXIT_SUCCESS);
}

void descriptor_tests(TCase *tests) {
    tcase_add_test(tests, it_closes_from_the_first_on);
}

void descriptor_seccomp_tests(TCase *tests) {
    tcase_add_test(tests, it_needs_no_close_range);
    tcase_add_test(tests, it_needs_no_proc_either);
}
