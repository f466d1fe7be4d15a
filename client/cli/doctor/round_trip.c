/*
 * Proves that the cache works, with a small entry and one that is large enough to travel in a
 * memfd. Each is published durably, checked on the disk, looked up and compared. Both are then
 * removed.
 *
 * The entries must disturb nothing. Their name keeps them out of the counters and the fleet, and
 * they compress to a few hundred bytes. Where even that could evict an entry, none is sent.
 *
 * A child process does the work. It can be ended when the daemon's disk hangs, for which a durable
 * publish would wait for ever, and it still removes the entries if the user interrupts `doctor`.
 */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/random.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/query.h"
#include "client/lib/draft.h"
#include "proto/message.h"

#define CHECK "roundtrip"
#define ENTRY_NAME "..doctor"
/* A prime, so that a page or a frame that is out of place shows. */
#define PATTERN_SIZE 251
/* More than both entries take in the store, with pages of any size. */
#define STORED_SIZE_MAX (8 * KIB)

static const size_t sizes[] = {KIB, 4 * PAYLOAD_SHARED_MIN};

/* In memory that the child shares. */
typedef struct RoundTrip {
    uint8_t digests[COUNT_OF(sizes)][DIGEST_SIZE];
    size_t size;      /* of the entry that is on its way */
    const char *step; /* what is being done to it */
    bool finished;
    Failure failure;
} RoundTrip;

/* ---- In the child ---- */

static Status entry_publish(oncecache_client *client, const oncecache_key *key,
                            const uint8_t *content, size_t size) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;

    TRY(oncecache_draft_new(&draft));
    TRY(oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, content, size));
    oncecache_draft_set_durable(draft, true);
    return oncecache_publish(client, key, draft);
}

/* A lookup would be served from memory, and only this request reads the disk. */
static Status entry_check_on_disk(oncecache_client *client, const oncecache_key *key) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Verify verify = PB__VERIFY__INIT;

    verify.first = key->message.digest;
    TRY(query_always(client, REQUEST(VERIFY, verify, &verify), PB__REPLY__BODY_VERIFIED, &reply));

    const Pb__Verified *verified = frame_reply(&reply)->verified;
    if (verified->entries == 0 || verified->n_damaged > 0)
        return error_set(ONCECACHE_E_STORE, "%s",
                         verified->n_damaged > 0 ? verified->damaged[0]->cause : "it is not there");
    return ONCECACHE_OK;
}

static Status entry_compare(oncecache_client *client, const oncecache_key *key,
                            const uint8_t *content, size_t size) {
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    size_t found_size;

    TRY(oncecache_lookup(client, key, &entry));
    const void *found = oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &found_size);
    if (!found || !bytes_equal(bytes_view(found, found_size), bytes_view(content, size)))
        return error_set(ONCECACHE_E_STORE, found ? "other bytes came back" : "it is a miss");
    return ONCECACHE_OK;
}

static Status entry_send(RoundTrip *trip, oncecache_client *client, size_t index) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    size_t size = trip->size = sizes[index];
    AUTO(free) uint8_t *content = malloc(size);

    trip->step = "stored";
    if (!content)
        return error_no_memory();
    TRY(random_fill(content, PATTERN_SIZE));
    for (size_t i = PATTERN_SIZE; i < size; i++)
        content[i] = content[i - PATTERN_SIZE];
    TRY(oncecache_key_from_digest(ENTRY_NAME, trip->digests[index], &key));
    TRY(entry_publish(client, key, content, size));
    trip->step = "read from the disk";
    TRY(entry_check_on_disk(client, key));
    trip->step = "loaded";
    return entry_compare(client, key, content, size);
}

/* Unless `wait` is set, it returns at the first heartbeat: the daemon has the request by then. */
static Status entries_remove(const RoundTrip *trip, oncecache_client *client, bool wait) {
    AUTO(daemon_conn_close) DaemonConn *conn = NULL;
    AUTO(frame_clear) Frame reply = {0};
    ProtobufCBinaryData digests[COUNT_OF(sizes)];
    Pb__Remove remove = PB__REMOVE__INIT;
    Pb__Request *request = REQUEST(REMOVE, remove, &remove);

    for (remove.digests = digests; remove.n_digests < COUNT_OF(sizes); remove.n_digests++)
        digests[remove.n_digests] = bytes_view(trip->digests[remove.n_digests], DIGEST_SIZE);
    if (wait)
        return query_always(client, request, PB__REPLY__BODY_REMOVED, &reply);
    TRY(client_acquire(client, &conn));
    TRY(daemon_conn_send(conn, request, NULL));
    return daemon_conn_receive(conn, UINT64_MAX, &reply);
}

static _Noreturn void child_main(RoundTrip *trip, oncecache_client *client) {
    Status status = ONCECACHE_OK;

    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGALRM, SIG_DFL);
    alarm((unsigned)MIN(client->endpoint.timeout_ms / 1000, INT_MAX));
    for (size_t i = 0; i < COUNT_OF(sizes) && status >= 0; i++)
        status = entry_send(trip, client, i);
    if (failure_keep(&trip->failure, status) < 0) {
        (void)entries_remove(trip, client, true);
    } else {
        trip->step = "removed";
        failure_keep(&trip->failure, entries_remove(trip, client, true));
    }
    trip->finished = true;
    _exit(0);
}

/* ---- In `doctor` ---- */

static Status round_trip_run(RoundTrip *trip, oncecache_client *client) {
    int wait_status = 0;

    /* These are the last keys of all, so a Verify that starts at one reads no other entry. */
    memset(trip->digests, 0xff, sizeof trip->digests);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        TRY(random_fill(trip->digests[i] + DIGEST_SIZE / 2, DIGEST_SIZE / 2));

    pid_t child = fork();
    if (child < 0)
        return error_from_errno("cannot start a process");
    if (child == 0)
        child_main(trip, client);
    while (waitpid(child, &wait_status, 0) < 0 && errno == EINTR)
        continue;
    if (trip->finished)
        return failure_raise(&trip->failure);
    (void)entries_remove(trip, client, false);
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGALRM)
        return error_set(ONCECACHE_E_SYSTEM, "%s", strsignal(WTERMSIG(wait_status)));
    return error_set(ONCECACHE_E_STORE, "the daemon's disk has not finished in %s",
                     duration_readable(client->endpoint.timeout_ms).text);
}

/* Why two more entries could evict another, or NULL. */
static const char *room_lacking(const Pb__Statistics *statistics) {
    const Pb__Counters *own = statistics->spaces[0];

    if (statistics->disk_is_full)
        return "the disk is nearly full";
    if (own->max_size && counters_get(own, COUNTER_STORED_BYTES) + STORED_SIZE_MAX > own->max_size)
        return "the namespace is at its quota";
    return NULL;
}

static Status round_trip_report(Report *report, oncecache_client *client, uint64_t slow_ms,
                                const char *where) {
    RoundTrip *trip =
        mmap(NULL, sizeof *trip, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    Finding finding = {CHECK, HEALTH_OK};
    uint64_t began = steady_ms();

    if (trip == MAP_FAILED)
        return error_no_memory();
    *trip = (RoundTrip){.size = sizes[0], .step = "stored"};
    Status status = round_trip_run(trip, client);
    uint64_t took = steady_ms() - began;
    if (took > slow_ms)
        finding = (Finding){CHECK, HEALTH_WARNING, "The store's disk is slow, or busy."};
    if (status < 0)
        report_add(
            report,
            (Finding){CHECK, HEALTH_PROBLEM, "Check the store's disk, and the daemon's log."},
            "an entry of %s could not be %s: %s", size_readable(trip->size).text, trip->step,
            error_message());
    else
        report_add(report, finding, "entries of %s and %s went to the disk and back%s, in %s",
                   size_readable(sizes[0]).text, size_readable(sizes[1]).text, where,
                   duration_readable(took).text);
    munmap(trip, sizeof *trip);
    return ONCECACHE_OK;
}

Status round_trip_check(Report *report, oncecache_client *patient, uint64_t slow_ms) {
    AUTO(frame_clear) Frame reply = {0};
    const char *where = "";

    Status status = query_statistics(patient, false, false, &reply);
    /* Every user may publish in their private namespace, which is in the same store. */
    if (status >= 0 && !frame_reply(&reply)->statistics->may_publish) {
        where = " in your private namespace";
        frame_clear(&reply);
        client_disconnect(patient);
        TRY(oncecache_client_set_namespace(patient, NULL));
        status = query_statistics(patient, false, false, &reply);
    }
    const char *obstacle =
        status < 0 ? error_message() : room_lacking(frame_reply(&reply)->statistics);
    if (!obstacle)
        return round_trip_report(report, patient, slow_ms, where);
    report_add(report, (Finding){CHECK, HEALTH_SKIPPED}, "no entry was sent%s: %s", where,
               obstacle);
    return ONCECACHE_OK;
}
