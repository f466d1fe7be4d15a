/*
 * A cell is one string: a head of 32 bytes, and the data. The head is a random token in 16 hex
 * digits, the server's time of the write in 15 digits of milliseconds, and a newline. It is also
 * the cell's version, so a value that is not ours has a version too, and can be replaced.
 *
 * Reading runs no script, so that it works on a replica and for a user who may only read.
 */
#include "daemon/fleet/engines/redis/cells.h"

#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon/fleet/engines/common/name_check.h"
#include "daemon/fleet/engines/redis/errors.h"
#include "proto/digest.h"

#define CELL_PREFIX KEY_PREFIX CELL_FOLDER
/* Channels belong to no database, so the name has the database's number. */
#define CHANNEL KEY_PREFIX "changes:%u"

#define TOKEN_SIZE 16
#define TIME_SIZE 15
#define HEAD_SIZE (TOKEN_SIZE + TIME_SIZE + 1)
/* Stands for the head of a key that is no string. */
#define FOREIGN_HEAD "?"

/* Enough for 20 million keys. */
#define SCAN_ROUNDS_MAX 20000
#define PING_INTERVAL_MS 15000

/*
 * A write that finds its own token was sent twice. Failed calls are returned, not raised, since
 * only then do all servers keep the error's first word. A lost announcement costs a poll.
 */
static const char write_script[] =
    "local key, token, data, lifetime, mode, expected, channel, name = KEYS[1], unpack(ARGV)\n"
    "local head = redis.pcall('GETRANGE', key, 0, 31)\n"
    "if type(head) == 'table' then\n"
    "  if not head.err:find('^WRONGTYPE') then return head end\n"
    "  head = '" FOREIGN_HEAD "'\n"
    "end\n"
    "if head:sub(1, 16) == token then return 1 end\n"
    "if mode == 'if' and head ~= expected then return 0 end\n"
    "local now = redis.pcall('TIME')\n"
    "if now.err then return now end\n"
    "head = string.format('%s%012d%03d\\n', token, now[1], math.floor(now[2] / 1000))\n"
    "local set = redis.pcall('SET', key, head .. data, 'PX', lifetime)\n"
    "if set.err then return set end\n"
    "if name ~= '' then redis.pcall('PUBLISH', channel, name) end\n"
    "return 1\n";

/* ---- Reading ---- */

typedef struct Reading {
    const char *name;
    Cell *cell;
} Reading;

static bool reply_to_time(const Reply *reply, uint64_t *ms) {
    uint64_t seconds, microseconds;

    if (!reply_is_array(reply, 2) || !reply_to_number(reply->element[0], &seconds) ||
        !reply_to_number(reply->element[1], &microseconds))
        return false;
    *ms = seconds * 1000 + microseconds / 1000;
    return true;
}

Status redis_cell_decode(Cell *cell, const char *value, size_t size, uint64_t now) {
    uint64_t written_at;

    if (size == 0)
        return ONCECACHE_MISS;
    hex_encode(cell->version.text, (const uint8_t *)value, MIN(size, HEAD_SIZE));
    if (size < HEAD_SIZE || value[HEAD_SIZE - 1] != '\n' ||
        !decimal_parse(value + TOKEN_SIZE, TIME_SIZE, &written_at))
        return ONCECACHE_OK;
    cell->age_ms = now > written_at ? now - written_at : 0;
    size -= HEAD_SIZE;
    if (size > CELL_SIZE_MAX)
        return ONCECACHE_OK;
    if (!(cell->data = malloc(size + 1)))
        return error_no_memory();
    memcpy(cell->data, value + HEAD_SIZE, size);
    cell->size = size;
    return ONCECACHE_OK;
}

static Status on_read(RedisLink *link, void *context) {
    const Reading *reading = context;
    AUTO(reply_free) Reply *time = NULL;
    AUTO(reply_free) Reply *value = NULL;
    uint64_t now;

    /* The time first, so that the age errs on the young side. The range is one byte too long. */
    TRY(redis_link_queue(link, "TIME"));
    TRY(redis_link_queue(link, "GETRANGE " CELL_PREFIX "%s 0 %u", reading->name,
                         (unsigned)(HEAD_SIZE + CELL_SIZE_MAX)));
    TRY(redis_link_receive(link, &time));
    if (!reply_to_time(time, &now))
        return redis_refusal(link->address->server, "TIME", time);
    TRY(redis_link_receive(link, &value));
    if (reply_is_wrong_type(value))
        return redis_cell_decode(reading->cell, FOREIGN_HEAD, strlen(FOREIGN_HEAD), now);
    if (value->type != REDIS_REPLY_STRING)
        return redis_refusal(link->address->server, "GETRANGE", value);
    return redis_cell_decode(reading->cell, value->str, value->len, now);
}

Status redis_cell_read(Engine *engine, const char *name, Cell *cell) {
    *cell = (Cell){0};
    TRY(name_check(name));
    return redis_link_run(engine, on_read, &(Reading){name, cell});
}

/* ---- Writing ---- */

typedef struct Writing {
    const char *name;
    const void *data;
    size_t size;
    bool conditional, announce;
    uint8_t head[HEAD_SIZE];
    size_t head_size;
    char token[TOKEN_SIZE + 1];
} Writing;

static Status on_write(RedisLink *link, void *context) {
    const Writing *writing = context;
    AUTO(reply_free) Reply *reply = NULL;

    TRY(redis_link_queue(link, "EVAL %s 1 " CELL_PREFIX "%s %s %b %llu %s %b " CHANNEL " %s",
                         write_script, writing->name, writing->token, writing->data, writing->size,
                         redis_link_lifetime_ms(link), writing->conditional ? "if" : "always",
                         writing->head, writing->head_size, link->address->database,
                         writing->announce ? writing->name : ""));
    TRY(redis_link_receive(link, &reply));
    if (reply->type != REDIS_REPLY_INTEGER)
        return redis_refusal(link->address->server, "EVAL", reply);
    return reply->integer == 1 ? ONCECACHE_OK : STATUS_CONFLICT;
}

Status redis_cell_write(Engine *engine, const char *name, const void *data, size_t size,
                        const Version *expected, bool announce) {
    Writing writing = {name, data, size, .conditional = expected, .announce = announce};
    uint8_t random[TOKEN_SIZE / 2];

    TRY(cell_check(name, size));
    if (expected && expected->text[0]) {
        int digits = hex_decode(writing.head, sizeof writing.head, expected->text);
        if (digits < 2)
            return STATUS_CONFLICT;
        writing.head_size = (size_t)digits / 2;
    }
    TRY(random_fill(random, sizeof random));
    hex_encode(writing.token, random, sizeof random);
    return redis_link_run(engine, on_write, &writing);
}

/* ---- Finding ---- */

typedef struct Finding {
    const char *prefix;
    char (*names)[ENGINE_NAME_SIZE];
} Finding;

static bool finding_add(const Finding *finding, const Reply *key) {
    char name[ENGINE_NAME_SIZE];

    return key->type == REDIS_REPLY_STRING &&
           name_from_key(name, CELL_PREFIX, key->str, key->len) &&
           names_add(finding->names, finding->prefix, name);
}

static Status on_find(RedisLink *link, void *context) {
    const Finding *finding = context;
    char cursor[32] = "0";

    for (unsigned round = 0; round < SCAN_ROUNDS_MAX; round++) {
        AUTO(reply_free) Reply *reply = NULL;

        TRY(redis_link_queue(link, "SCAN %s MATCH " CELL_PREFIX "%s* COUNT 1000", cursor,
                             finding->prefix));
        TRY(redis_link_receive(link, &reply));
        if (!reply_is_array(reply, 2) || reply->element[0]->type != REDIS_REPLY_STRING ||
            reply->element[1]->type != REDIS_REPLY_ARRAY)
            return redis_refusal(link->address->server, "SCAN", reply);
        for (size_t i = 0; i < reply->element[1]->elements; i++)
            if (finding_add(finding, reply->element[1]->element[i]))
                return ONCECACHE_OK;
        if (reply_is_text(reply->element[0], "0"))
            return ONCECACHE_OK;
        text_copy_clean(cursor, sizeof cursor, reply->element[0]->str);
    }
    return error_set(ONCECACHE_E_LIMIT, "%s has too many keys to search", link->address->server);
}

Status redis_cells_find(Engine *engine, const char *prefix, char names[2][ENGINE_NAME_SIZE]) {
    names[0][0] = names[1][0] = '\0';
    TRY(name_check(prefix));
    return redis_link_run(engine, on_find, &(Finding){prefix, names});
}

/* ---- Listening ---- */

typedef struct Listening {
    ChangeHandler *changed;
    void *context;
} Listening;

static void listening_tell(const Listening *listening, const Reply *reply) {
    char name[ENGINE_NAME_SIZE];

    if (reply_is_array(reply, 3) && reply_is_text(reply->element[0], "message") &&
        reply->element[2]->type == REDIS_REPLY_STRING &&
        name_from_key(name, "", reply->element[2]->str, reply->element[2]->len))
        listening->changed(listening->context, name);
}

/* Silence is normal here, so a frozen server shows only in that it does not answer a PING. */
static Status on_listen(RedisLink *link, void *context) {
    const EngineSite *site = link->engine.site;
    uint64_t heard_at = steady_ms(), pinged_at = 0;

    TRY(redis_link_queue(link, "SUBSCRIBE " CHANNEL, link->address->database));
    TRY(redis_link_expect(link, "SUBSCRIBE", REDIS_REPLY_ARRAY));
    while (!site->stopping) {
        AUTO(reply_free) Reply *reply = NULL;

        TRY(redis_link_overhear(link, &reply));
        if (reply) {
            listening_tell(context, reply);
            heard_at = steady_ms();
            pinged_at = 0;
        } else if (pinged_at) {
            TRY(network_check_patience(site, link->address->server, pinged_at));
        } else if (steady_ms() - heard_at >= PING_INTERVAL_MS) {
            TRY(redis_link_queue(link, "PING"));
            pinged_at = steady_ms();
        }
    }
    return ONCECACHE_OK;
}

/* A connection that has subscribed is good for nothing else. */
static Status on_listen_and_close(RedisLink *link, void *context) {
    Status status = on_listen(link, context);
    redis_link_close(link);
    return status;
}

Status redis_cells_listen(Engine *engine, ChangeHandler *changed, void *context) {
    Status status = redis_link_run(engine, on_listen_and_close, &(Listening){changed, context});
    return engine->site->stopping ? ONCECACHE_OK : status;
}
