/*
 * The daemon never touches the shared folder itself. A call on a hung mount may be beyond even
 * SIGKILL, and a thread in such a call would keep the daemon from exiting, with its store locked.
 * So each call runs in a helper process, which holds none of the daemon's descriptors. A helper
 * that does not answer in time is killed, and the spawner reaps it whenever it ends. Until then it
 * counts against HELPERS_MAX, which bounds what a hung mount can pile up.
 */
#include "daemon/fleet/engines/folder/helper_pool.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/folder/spawner.h"

#define IDLE_HELPERS_MAX 8
/* Most work after a reply takes less than this, and so does starting another helper. */
#define BUSY_WAIT_MS 20
/* An order is lost with a spawner that is being killed, and with one whose program cannot run. */
#define START_ATTEMPTS 4

typedef enum HelperState {
    HELPER_NONE,
    HELPER_BUSY, /* starting, or working after its final reply; it sends a byte when it is ready */
    HELPER_READY,
    HELPER_LENT,
    HELPER_ENDING, /* its socket is shut down, and it is not reaped yet */
} HelperState;

struct Helper {
    HelperPool *pool;
    HelperState state;
    HelperState next; /* its state after its release; only the borrower uses this */
    int socket;
};

struct HelperPool {
    const Engine *engine;
    const char *label;
    pthread_mutex_t lock; /* for each state, all of a helper that is not lent, and the spawner */
    Spawner spawner;
    Helper helpers[HELPERS_MAX];
};

/* ---- Starting and ending ---- */

static size_t helper_number(const Helper *helper) {
    return (size_t)(helper - helper->pool->helpers);
}

/* Returns an errno. */
static int helper_order(Helper *helper) {
    HelperPool *pool = helper->pool;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    helper->socket = ends[0];
    pthread_mutex_lock(&pool->lock);
    int error = spawner_start_helper(&pool->spawner, helper_number(helper), ends[1]) ? 0 : errno;
    pthread_mutex_unlock(&pool->lock);
    close(ends[1]);
    return error;
}

static Status helper_start(Helper *helper) {
    HelperPool *pool = helper->pool;
    uint64_t began_at = steady_ms();
    int error = EPIPE;

    for (int attempt = 0; attempt < START_ATTEMPTS && error == EPIPE; attempt++) {
        Status status;
        uint8_t byte;
        close_and_forget(&helper->socket);
        helper->next = HELPER_ENDING;
        if ((error = helper_order(helper))) {
            error = error == ECONNRESET ? EPIPE : error;
            continue;
        }
        /* One that starts too slowly for this call can still serve the next. */
        helper->next = HELPER_BUSY;
        while ((status = helper_poll(helper, began_at)) == ONCECACHE_PENDING)
            continue;
        TRY(status);
        error = recv(helper->socket, &byte, 1, MSG_DONTWAIT) == 1 ? byte : EPIPE;
    }
    if (error)
        return error_set(ONCECACHE_E_UNAVAILABLE,
                         "cannot start a helper process for %s: %s; if this lasts, restart the "
                         "daemon",
                         pool->label, error == EPIPE ? "it exited at once" : strerror(error));
    pthread_mutex_lock(&pool->lock);
    pool->spawner.has_served = true;
    pthread_mutex_unlock(&pool->lock);
    return ONCECACHE_OK;
}

/* A helper exits when it finds no more requests. */
static void helper_dismiss(Helper *helper) {
    shutdown(helper->socket, SHUT_WR);
    helper->state = HELPER_ENDING;
}

static bool helper_has_gone(const Helper *helper) {
    return helper->socket < 0 || poll(&(struct pollfd){.fd = helper->socket}, 1, 0) > 0;
}

/* Notes which helpers have become ready or have ended, and dismisses the idle ones beyond a few. */
static void pool_update(HelperPool *pool) {
    size_t idle = 0;

    for (Helper *helper = pool->helpers; helper < pool->helpers + HELPERS_MAX; helper++) {
        if (helper->state == HELPER_BUSY || helper->state == HELPER_READY) {
            uint8_t error = 0;
            ssize_t size = recv(helper->socket, &error, 1, MSG_DONTWAIT);
            /* It may have been killed since it said that it was ready. */
            if (size > 0 && !error && !helper_has_gone(helper))
                helper->state = HELPER_READY;
            else if (size >= 0 || errno != EAGAIN)
                helper_dismiss(helper);
        }
        if (helper->state == HELPER_READY && ++idle > IDLE_HELPERS_MAX)
            helper_dismiss(helper);
        if (helper->state == HELPER_ENDING && helper_has_gone(helper)) {
            close_and_forget(&helper->socket);
            helper->state = HELPER_NONE;
        }
    }
}

HelperPool *helper_pool_new(const Engine *engine, const char *label) {
    HelperPool *pool = calloc(1, sizeof *pool);

    if (!pool)
        return NULL;
    pool->engine = engine;
    pool->label = label;
    pthread_mutex_init(&pool->lock, NULL);
    for (size_t i = 0; i < HELPERS_MAX; i++)
        pool->helpers[i] = (Helper){.pool = pool, .socket = -1};
    return pool;
}

void helper_pool_free(HelperPool *pool) {
    for (size_t i = 0; i < HELPERS_MAX; i++)
        close_and_forget(&pool->helpers[i].socket);
    spawner_stop(&pool->spawner);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* ---- Lending ---- */

static Helper *pool_find(HelperPool *pool, HelperState state) {
    for (size_t i = 0; i < HELPERS_MAX; i++)
        if (pool->helpers[i].state == state)
            return &pool->helpers[i];
    return NULL;
}

/* Takes a ready helper, or a free place for a new one, which has no socket yet. May give NULL. */
static Helper *pool_take(HelperPool *pool, bool waits_for_busy) {
    pthread_mutex_lock(&pool->lock);
    pool_update(pool);

    Helper *helper = pool_find(pool, HELPER_READY);
    if (!helper && !(waits_for_busy && pool_find(pool, HELPER_BUSY)))
        helper = pool_find(pool, HELPER_NONE);
    if (helper)
        helper->state = HELPER_LENT;
    pthread_mutex_unlock(&pool->lock);
    return helper;
}

Status helper_acquire(HelperPool *pool, Helper **lent) {
    AUTO(helper_release) Helper *helper = NULL;
    uint64_t began_at = steady_ms();

    TRY(network_check_stopping(pool->engine));
    while (!(helper = pool_take(pool, steady_ms() - began_at < BUSY_WAIT_MS))) {
        TRY(network_check_timeout(pool->engine, pool->label, began_at));
        poll(NULL, 0, steady_ms() - began_at < BUSY_WAIT_MS ? 1 : BUSY_WAIT_MS);
    }
    if (helper->socket < 0)
        TRY(helper_start(helper));
    helper->next = HELPER_ENDING;
    *lent = take(helper);
    return ONCECACHE_OK;
}

void helper_finish(Helper *helper, bool busy) {
    helper->next = busy ? HELPER_BUSY : HELPER_READY;
}

void helper_release(Helper *helper) {
    HelperPool *pool = helper->pool;

    pthread_mutex_lock(&pool->lock);
    helper->state = helper->next;
    if (helper->state == HELPER_ENDING) {
        spawner_kill_helper(&pool->spawner, helper_number(helper));
        helper_dismiss(helper);
    }
    pool_update(pool);
    pthread_mutex_unlock(&pool->lock);
}

/* ---- Talking ---- */

static Status helper_transfer(Helper *helper, char *data, size_t size, short direction) {
    const HelperPool *pool = helper->pool;
    uint64_t progress_at = steady_ms();

    TRY(network_check_stopping(pool->engine));
    for (size_t done = 0; done < size;) {
        ssize_t moved =
            direction == POLLIN
                ? recv(helper->socket, data + done, size - done, MSG_DONTWAIT)
                : send(helper->socket, data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            done += (size_t)moved;
            progress_at = steady_ms();
        } else if (moved == 0 || errno != EAGAIN) {
            return error_set(ONCECACHE_E_UNAVAILABLE, "the helper process for %s has ended",
                             pool->label);
        } else if (!network_poll(helper->socket, direction)) {
            TRY(network_check_timeout(pool->engine, pool->label, progress_at));
        }
    }
    return ONCECACHE_OK;
}

Status helper_send(Helper *helper, const void *data, size_t size) {
    return helper_transfer(helper, (char *)data, size, POLLOUT);
}

Status helper_receive(Helper *helper, void *data, size_t size) {
    return helper_transfer(helper, data, size, POLLIN);
}

Status helper_poll(Helper *helper, uint64_t progress_at) {
    if (network_poll(helper->socket, POLLIN))
        return ONCECACHE_OK;
    TRY(network_check_timeout(helper->pool->engine, helper->pool->label, progress_at));
    return ONCECACHE_PENDING;
}
