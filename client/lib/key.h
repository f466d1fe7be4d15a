/* A key: fields that are hashed as they come, and then the message that travels with requests. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/handles.h"
#include "proto/digest.h"

#define DUMPS_MAX 8

typedef struct KeyField {
    Pb__Field message;
    char name[WORD_MAX + 1];
    char text[DESCRIPTION_MAX + 1];
    uint8_t digest[DIGEST_SIZE];
    Hasher *stream; /* while more may be appended */
} KeyField;

typedef struct KeyDump {
    char *label;
    char *folder; /* absolute */
} KeyDump;

struct oncecache_key {
    atomic_uint references;
    Failure failure; /* of the first step that failed */
    bool finished;
    bool quiet; /* no compile is behind this key, so a pass for it is not logged */

    Pb__Key message;
    char name[LABEL_MAX + 1];
    uint8_t digest[DIGEST_SIZE];
    char hex[DIGEST_HEX_SIZE];
    Pb__Field *fields[FIELDS_MAX]; /* each the start of a KeyField */

    KeyDump dumps[DUMPS_MAX];
    size_t dump_count;

    bool offers_ir, keeps_ir;
    oncecache_ir_fn *produce_ir;
    void *ir_user;
};

oncecache_key *key_ref(const oncecache_key *key);

/* For an import, which has the digest of a field and not its value. */
Status key_add_digested(oncecache_key *key, const char *name, const uint8_t digest[DIGEST_SIZE],
                        const char *text);

Status key_require_finished(const oncecache_key *key);

/* For messages: its name, or else its digest. */
const char *key_label(const oncecache_key *key);
