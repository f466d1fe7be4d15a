/*
 * The scenarios' worker. It reads a command, makes that call to liboncecache, and answers in one
 * line. It uses the public API alone. Log lines go to stderr.
 *
 * SIGUSR1 moves the process's monotonic clock 30 s ahead, so that a test need not wait that long.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <oncecache/oncecache.h>

#define LEASES_MAX 4
#define THREADS_MAX 32
/* An executable is shown by its start. */
#define SHOWN_SIZE 20

static oncecache_client *client;
static oncecache_key *key;
static oncecache_entry *entry;
static oncecache_lease *leases[LEASES_MAX]; /* the latest fetch's is the last */
static size_t lease_count;
static oncecache_draft *draft;

static atomic_int seconds_skipped;

static void on_skip_signal(int number) {
    (void)number;
    seconds_skipped += 30;
}

/* Takes the place of libc's, for liboncecache too. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);

    if (result == 0 && clock == CLOCK_MONOTONIC)
        now->tv_sec += seconds_skipped;
    return result;
}

static const char *word(void) {
    const char *next = strtok(NULL, " \n");
    return next ? next : "";
}

static size_t number(void) {
    return strtoul(word(), NULL, 10);
}

static oncecache_lease *lease(void) {
    return leases[lease_count - 1];
}

static void on_log(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", message);
}

static void on_ir_wanted(void *user, oncecache_draft *wanting) {
    (void)user;
    oncecache_draft_attach(wanting, "ir.txt", "the IR", 6);
}

static oncecache_key *key_make(const char *name, const char *dump_folder) {
    oncecache_key *made;

    oncecache_key_new(name, &made);
    oncecache_key_add_text(made, "unit", name);
    oncecache_key_add_text(made, "compiler", "c");
    oncecache_key_add_text(made, "target", "t");
    oncecache_key_offer_ir(made, on_ir_wanted, NULL);
    if (*dump_folder)
        oncecache_key_add_dump(made, "files", "all", dump_folder);
    if (oncecache_key_finish(made) < 0)
        abort();
    return made;
}

/* `text`, and then dots up to `size`. */
static void executable_add(oncecache_draft *target, const char *text, size_t size) {
    size_t length = strlen(text), total = size > length ? size : length;
    char *data = malloc(total + 1);

    memset(stpcpy(data, text), '.', total - length);
    oncecache_draft_add(target, ONCECACHE_EXECUTABLE, data, total);
    free(data);
}

/* Reads all of it, so that every page is mapped. */
static void executable_print(const char *outcome, const char *data, size_t size) {
    size_t length = 0;

    while (length < size && length < SHOWN_SIZE && data[length] != '.')
        length++;
    bool whole = length == size || (data[length] == '.' && memcmp(data + length, data + length + 1,
                                                                  size - length - 1) == 0);
    printf("%s %.*s %zu%s\n", outcome, (int)length, data, size, whole ? "" : " garbled");
}

static void status_print(oncecache_status status) {
    static const char *const names[] = {"ok",   "hit",      "miss",   "lease",
                                        "pass", "compiled", "exists", "skipped"};
    size_t size;

    if (status < 0) {
        printf("error %s\n", oncecache_last_error());
    } else if (status == ONCECACHE_PASS) {
        printf("pass %s\n", oncecache_lease_pass_reason(lease()));
    } else if (status == ONCECACHE_HIT || status == ONCECACHE_COMPILED) {
        const char *data = oncecache_entry_part(entry, oncecache_entry_part_name(entry, 0), &size);
        executable_print(names[status], data, size);
    } else {
        puts(names[status]);
    }
}

static oncecache_entry **entry_slot(void) {
    oncecache_entry_free(entry);
    entry = NULL;
    return &entry;
}

static oncecache_draft *draft_current(void) {
    if (!draft)
        oncecache_draft_new(&draft);
    return draft;
}

static void draft_end(oncecache_status status) {
    status_print(status);
    oncecache_draft_free(draft);
    draft = NULL;
}

static void lease_end(void) {
    oncecache_lease_free(lease());
    lease_count--;
}

/* key NAME [DUMP_FOLDER] */
static void do_key(void) {
    const char *name = word();

    oncecache_key_free(key);
    key = key_make(name, word());
    puts(oncecache_key_hex(key));
}

/* fetch [WAIT_MS] */
static void do_fetch(void) {
    const char *wait = word();
    uint64_t wait_ms = *wait ? strtoull(wait, NULL, 10) : ONCECACHE_WAIT_DEFAULT;
    oncecache_status status =
        oncecache_fetch(client, key, wait_ms, entry_slot(), &leases[lease_count]);

    lease_count += leases[lease_count] != NULL;
    status_print(status);
}

static oncecache_load_result load_at_barrier(void *unused, const oncecache_entry *hit,
                                             char *message, size_t capacity) {
    size_t size;
    const char *data = oncecache_entry_part(hit, ONCECACHE_EXECUTABLE, &size);

    (void)unused;
    executable_print("loading", data, size);
    if (!fgets(message, (int)capacity, stdin))
        return ONCECACHE_LOAD_ABORT;
    message[strcspn(message, "\n")] = '\0';
    if (strcmp(message, "done") == 0)
        return ONCECACHE_LOAD_DONE;
    return strcmp(message, "abort") == 0 ? ONCECACHE_LOAD_ABORT : ONCECACHE_LOAD_REJECT;
}

/* load FRONT_END: shows each hit, and waits for "done", "abort" or a reason to reject it */
static void do_load(void) {
    oncecache_status status =
        oncecache_fetch_and_load(client, key, ONCECACHE_WAIT_DEFAULT, word(), load_at_barrier, NULL,
                                 entry_slot(), &leases[lease_count]);

    lease_count += leases[lease_count] != NULL;
    status_print(status);
}

/* fetch_into CAPACITY */
static void do_fetch_into(void) {
    size_t size = number();
    char *buffer = malloc(size);
    oncecache_status status =
        oncecache_fetch_into(client, key, 0, buffer, &size, NULL, &leases[lease_count]);

    if (status == ONCECACHE_HIT)
        executable_print("hit", buffer, size);
    else
        printf("status %d size %zu\n", status, size);
    free(buffer);
}

static void do_lookup(void) {
    status_print(oncecache_lookup(client, key, entry_slot()));
}

/* reread: prints the latest hit again */
static void do_reread(void) {
    status_print(ONCECACHE_HIT);
}

/* publish TEXT [SIZE] */
static void do_publish(void) {
    const char *text = word();

    executable_add(draft_current(), text, number());
    draft_end(oncecache_lease_publish(lease(), draft));
    lease_end();
}

/* put TEXT [SIZE]: without a lease */
static void do_put(void) {
    const char *text = word();

    executable_add(draft_current(), text, number());
    draft_end(oncecache_publish(client, key, draft));
}

/* replace TEXT [SIZE]: replaces the latest hit */
static void do_replace(void) {
    oncecache_draft_set_replaces(draft_current(), oncecache_entry_id(entry));
    do_put();
}

/* publish_nothing: a draft without an executable */
static void do_publish_nothing(void) {
    draft_end(oncecache_lease_publish(lease(), draft_current()));
    lease_end();
}

/* part NAME TEXT: for the next publish */
static void do_part(void) {
    const char *name = word(), *text = word();
    status_print(oncecache_draft_add(draft_current(), name, text, strlen(text)));
}

/* attachment NAME */
static void do_attachment(void) {
    status_print(oncecache_read_attachment(client, key, word(), entry_slot()));
}

static void do_reject(void) {
    status_print(oncecache_reject(client, key, oncecache_entry_id(entry), "would not load"));
}

/* fail MESSAGE... */
static void do_fail(void) {
    oncecache_lease_fail(lease(), strtok(NULL, "\n"));
    lease_end();
    puts("ok");
}

static void do_give_up(void) {
    lease_end();
    puts("ok");
}

static void do_message(void) {
    puts(oncecache_lease_pass_message(lease()));
}

static void do_dump_folder(void) {
    const char *folder = oncecache_lease_dump_folder(lease(), "files");
    puts(folder ? folder : "none");
}

static int compile_at_barrier(void *text, oncecache_lease *held, oncecache_draft *output) {
    char line[64];

    (void)held;
    puts("compiling");
    if (!fgets(line, sizeof line, stdin))
        return 1;
    executable_add(output, text, 0);
    return 0;
}

/* compile TEXT: oncecache_get_or_compile(). If it compiles, it says so and waits for a line. */
static void do_compile(void) {
    status_print(
        oncecache_get_or_compile(client, key, compile_at_barrier, (void *)word(), entry_slot()));
}

static atomic_uint thread_compiles, thread_faults;
static size_t thread_key_count;

static int compile_counting(void *name, oncecache_lease *held, oncecache_draft *output) {
    (void)held;
    thread_compiles++;
    /* The keys with two digits get entries that are large enough to travel as a memfd. */
    executable_add(output, name, strlen(name) == strlen("threaded10") ? 100000 : 0);
    return 0;
}

static void *thread_main(void *unused) {
    for (size_t i = 0; i < thread_key_count; i++) {
        char name[32];
        oncecache_entry *got;
        int length = snprintf(name, sizeof name, "threaded%zu", i);
        oncecache_key *own = key_make(name, "");

        if (oncecache_get_or_compile(client, own, compile_counting, name, &got) < 0 ||
            memcmp(oncecache_entry_part(got, ONCECACHE_EXECUTABLE, NULL), name, length) != 0)
            thread_faults++;
        oncecache_entry_free(got);
        oncecache_key_free(own);
    }
    return unused;
}

/* threads COUNT KEYS: each thread gets every key, through the one client */
static void do_threads(void) {
    pthread_t threads[THREADS_MAX];
    size_t count = number();

    thread_key_count = number();
    for (size_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, thread_main, NULL);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%u compiles %u faults\n", thread_compiles, thread_faults);
}

/* fork: the child takes the commands until `exit`, and the parent waits for it */
static void do_fork(void) {
    pid_t child = fork();

    if (child > 0)
        waitpid(child, NULL, 0);
    puts(child > 0 ? "parent" : "child");
}

static void do_exit(void) {
    while (lease_count > 0)
        lease_end();
    _exit(0);
}

static void do_use_up_descriptors(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
    while (open("/dev/null", O_RDONLY) >= 0)
        ;
    puts("ok");
}

static void command_run(const char *name) {
#define COMMAND(name)                                                                              \
    { #name, do_##name }
    static const struct {
        const char *name;
        void (*run)(void);
    } commands[] = {
        COMMAND(key),         COMMAND(fetch),
        COMMAND(fetch_into),  COMMAND(lookup),
        COMMAND(reread),      COMMAND(publish),
        COMMAND(put),         COMMAND(replace),
        COMMAND(part),        COMMAND(attachment),
        COMMAND(reject),      COMMAND(fail),
        COMMAND(give_up),     COMMAND(message),
        COMMAND(dump_folder), COMMAND(compile),
        COMMAND(threads),     COMMAND(fork),
        COMMAND(exit),        COMMAND(use_up_descriptors),
        COMMAND(load),        COMMAND(publish_nothing),
    };

    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (strcmp(commands[i].name, name) == 0) {
            commands[i].run();
            return;
        }
    }
    abort();
}

int main(void) {
    char line[4096];

    /* Unbuffered, so that a forked child takes over exactly where the parent was. */
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Not signal(), which under ThreadSanitizer lets the signal interrupt fgets(). */
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_skip_signal, .sa_flags = SA_RESTART},
              NULL);
    oncecache_client_new(&client);
    oncecache_client_set_log(client, on_log, NULL);
    while (fgets(line, sizeof line, stdin))
        command_run(strtok(line, " \n"));

    while (lease_count > 0)
        lease_end();
    oncecache_draft_free(draft);
    oncecache_entry_free(entry);
    oncecache_key_free(key);
    oncecache_client_free(client);
    return 0;
}
