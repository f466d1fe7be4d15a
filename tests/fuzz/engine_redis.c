/* Replies from Redis, in pieces. libFuzzer itself fails an allocation that is out of bounds. */
#include "daemon/fleet/engines/redis/redis.h"
#include "daemon/fleet/engines/redis/reply.h"
#include "tests/fuzz/fuzz.h"

#define PIECE_SIZE 7

static Status replies_take(RedisReader *reader) {
    for (;;) {
        AUTO(reply_free) Reply *reply = NULL;
        AUTO(cell_clear) Cell cell = {0};
        uint64_t number;

        TRY(redis_reader_next(reader, &reply));
        if (!reply)
            return ONCECACHE_OK;
        assert(redis_reply_error("server", "GETRANGE", reply) < 0);
        assert(!(reply_to_number(reply, &number) && reply_is_text(reply, "message")));
        if (reply->type == REDIS_REPLY_STRING &&
            redis_cell_decode(&cell, reply->str, reply->len, 0) == ONCECACHE_OK)
            assert(cell.version.text[0] && cell.size < reply->len && cell.age_ms == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    RedisReader reader;

    assert(redis_reader_open(&reader) == ONCECACHE_OK);
    for (size_t done = 0; done < size; done += PIECE_SIZE)
        if (redis_reader_feed(&reader, data + done, MIN(size - done, PIECE_SIZE)) < 0 ||
            replies_take(&reader) < 0)
            break;
    redis_reader_close(&reader);
    return 0;
}
