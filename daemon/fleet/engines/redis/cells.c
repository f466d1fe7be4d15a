/*
 * A cell is one string: a head of 32 bytes, and the data. The head is a random token in 16 hex
 * digits, the server's time of the write in 15 digits of milliseconds, and a newline. The head is
 * also the cell's version, so even a value that we did not write has a version, and can be
 * replaced. A Lua script compares the version and writes in one step. Reading runs no script, so
 * that it works on a replica and for a user who may only read.
 *
 * A failover may take a cell back to an earlier value. Its version goes back with it and is never
 * given to another value, so a conditional write still replaces only what its host has read.
 */
#include "daemon/fleet/engines/redis/cells.h"

#include <string.h>

#include "base/random.h"
#include "base/text.h"
#include "daemon/fleet/engines/redis/listener.h"
#include "proto/digest.h"

#define CELL_PREFIX KEY_PREFIX CELL_FOLDER

#define TOKEN_SIZE 16
#define TIME_SIZE 15
#define HEAD_SIZE (TOKEN_SIZE + TIME_SIZE + 1)
/* Used as the head of a key whose value is not a string. */
#define FOREIGN_HEAD "?"

/* Enough for 20 million keys on one server. */
#define SCAN_ROUNDS_MAX 20000

/*
 * If the cell already has our token, this write was sent twice and has succeeded. Errors are
 * returned and not raised, because only then do all servers keep the error's first word. A failed
 * PUBLISH is ignored, as polling makes up for it.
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

static unsigned cell_slot(const char *name) {
    char key[KEY_SIZE];

    snprintf(key, sizeof key, CELL_PREFIX "%s", name);
    return key_slot(key);
}

/* ---- Reading ---- */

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

Status redis_cell_read(RedisClient *client, const char *name, Cell *cell) {
    AUTO(answer_clear) Answer answer = {0};
    uint64_t now;

    /*
     * TIME comes first, so that the age is never too high. The range is one byte longer than the
     * largest cell, to detect a longer value.
     */
    TRY(redis_client_send(client, REQUEST_TIMED, cell_slot(name), "GETRANGE " CELL_PREFIX "%s 0 %u",
                          name, (unsigned)(HEAD_SIZE + CELL_SIZE_MAX)));
    TRY(redis_client_receive(client, &answer));
    if (!reply_to_time(answer.time, &now))
        return redis_reply_error(answer.server.text, "TIME", answer.time);
    if (reply_is_wrong_type(answer.reply))
        return redis_cell_decode(cell, FOREIGN_HEAD, strlen(FOREIGN_HEAD), now);
    if (answer.reply->type != REDIS_REPLY_STRING)
        return redis_reply_error(answer.server.text, "GETRANGE", answer.reply);
    return redis_cell_decode(cell, answer.reply->str, answer.reply->len, now);
}

/* ---- Writing ---- */

Status redis_cell_write(RedisClient *client, const char *name, const void *data, size_t size,
                        const Version *expected, WriteKind kind) {
    AUTO(answer_clear) Answer answer = {0};
    uint8_t head[HEAD_SIZE], random[TOKEN_SIZE / 2];
    char token[TOKEN_SIZE + 1];
    size_t head_size = 0;

    if (expected && expected->text[0]) {
        int digits = hex_decode(head, sizeof head, expected->text);
        if (digits < 2)
            return STATUS_CONFLICT;
        head_size = (size_t)digits / 2;
    }
    TRY(random_fill(random, sizeof random));
    TRY(redis_client_send(client, kind == WRITE_HINT ? REQUEST_PLAIN : REQUEST_REPLICATED,
                          cell_slot(name),
                          "EVAL %s 1 " CELL_PREFIX "%s %s %b %llu %s %b " CHANNEL " %s",
                          write_script, name, hex_encode(token, random, sizeof random), data, size,
                          redis_lifetime_ms(client), expected ? "if" : "always", head, head_size,
                          client->shared->address.database, kind == WRITE_ANNOUNCED ? name : ""));
    TRY(redis_client_receive(client, &answer));
    if (answer.reply->type != REDIS_REPLY_INTEGER)
        return redis_reply_error(answer.server.text, "EVAL", answer.reply);
    return answer.reply->integer == 1 ? ONCECACHE_OK : STATUS_CONFLICT;
}

Status redis_cell_remove(RedisClient *client, const char *name) {
    TRY(redis_client_send(client, REQUEST_PLAIN, cell_slot(name), "DEL " CELL_PREFIX "%s", name));
    return redis_client_expect(client, "DEL", REDIS_REPLY_INTEGER);
}

/* ---- Finding ---- */

/* Returns whether there are two names now. */
static bool names_add_keys(char names[2][ENGINE_NAME_SIZE], const char *prefix, const Reply *keys) {
    char name[ENGINE_NAME_SIZE];

    for (size_t i = 0; i < keys->elements; i++)
        if (keys->element[i]->type == REDIS_REPLY_STRING &&
            name_from_key(name, CELL_PREFIX, keys->element[i]->str, keys->element[i]->len) &&
            names_add(names, prefix, name))
            return true;
    return false;
}

static Status shard_scan(RedisClient *client, const Shard *shard, const char *prefix,
                         char names[2][ENGINE_NAME_SIZE]) {
    char cursor[32] = "0";

    for (unsigned round = 0; round < SCAN_ROUNDS_MAX; round++) {
        AUTO(answer_clear) Answer answer = {0};
        uint64_t retries = client->retries;

        TRY(redis_client_send(client, REQUEST_PLAIN, shard->first_slot,
                              "SCAN %s MATCH " CELL_PREFIX "%s* COUNT 1000", cursor, prefix));
        TRY(redis_client_receive(client, &answer));

        const Reply *reply = answer.reply;
        if (!reply_is_array(reply, 2) || reply->element[0]->type != REDIS_REPLY_STRING ||
            reply->element[1]->type != REDIS_REPLY_ARRAY)
            return redis_reply_error(answer.server.text, "SCAN", reply);
        if (names_add_keys(names, prefix, reply->element[1]))
            return ONCECACHE_OK;
        /* A retry may have reached another server, to which the cursor means something else. */
        if (client->retries != retries && strcmp(cursor, "0") != 0)
            text_copy_clean(cursor, sizeof cursor, "0");
        else if (reply_is_text(reply->element[0], "0"))
            return ONCECACHE_OK;
        else
            text_copy_clean(cursor, sizeof cursor, reply->element[0]->str);
    }
    return error_set(ONCECACHE_E_LIMIT,
                     "%s has too many keys to search by prefix; give the whole key",
                     shard->primary.text);
}

Status redis_cells_find(RedisClient *client, const char *prefix, char names[2][ENGINE_NAME_SIZE]) {
    /* SCAN is never redirected, so nothing else would tell of a new shard. */
    if (client->map->mode == MODE_CLUSTER)
        (void)redis_client_discover(client, UINT64_MAX, NULL);

    AUTO(slot_map_unref) SlotMap *map = slot_map_ref(client->map);
    for (size_t i = 0; i < map->shard_count && !names[1][0]; i++)
        TRY(shard_scan(client, &map->shards[i], prefix, names));
    return ONCECACHE_OK;
}
