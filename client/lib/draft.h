/* A draft: the parts of an entry that is not yet published. */
#pragma once

#include "client/lib/entry.h"

/* A list of parts, and the payload that holds their bytes. */
typedef struct Bundle {
    Parts parts;
    size_t capacity;
    size_t names_size;
    Payload *payload;
} Bundle;

struct oncecache_draft {
    unsigned generation;
    Bundle required, attached;
    void *names;     /* a tsearch() tree of both bundles' names */
    Failure failure; /* of the first required part that could not be added */
    bool sealed;

    bool durable, imported, copied;
    bool has_compile_ns, replaces;
    uint64_t compile_ns;
    uint64_t cost_ns, cost_cpu_ns; /* as in an Entry of entry.proto */
    uint8_t replaced_id[ONCECACHE_ID_SIZE];
    char token[2 * ONCECACHE_ID_SIZE + 1];   /* used if the client has no --recompile token */
    uint8_t published_id[ONCECACHE_ID_SIZE]; /* zero unless its publish won */
    bool sent_twice; /* so the entry that it lost to may be its own first copy */
    char summary[SUMMARY_MAX + 1];
};

/* Writes a part's bytes to `sink`. */
typedef Status PartStream(void *context, FileSink *sink, void *sink_context);

/* For `oncecache import`. draft_list_absent() lists an attachment without its bytes. */
Status draft_add_streamed(oncecache_draft *draft, bool required, const char *name, uint64_t size,
                          PartStream *stream, void *context);
Status draft_list_absent(oncecache_draft *draft, const char *name, uint64_t size);

/*
 * Checks that the draft is complete and belongs to this process. No part can be added afterwards.
 */
Status draft_seal(oncecache_draft *draft);

/* Makes an entry of the draft's required parts, as a fetch would have given them. */
Status draft_to_entry(oncecache_draft *draft, oncecache_entry **entry);

/* Runs the key's IR callback if its IRs are kept, and seals the draft. */
Status publish_prepare(const oncecache_key *key, oncecache_draft *draft);

/* Each takes the result of a publish, and returns it. If it is an error, they count or log it. */
Status publish_count(oncecache_client *client, const oncecache_key *key, Status result);
Status publish_log(oncecache_client *client, const oncecache_key *key, Status result);

/*
 * Returns OK, EXISTS or an error. Takes `conn`, the lease's connection. If that is NULL or closed,
 * one from the pool is used. If the daemon closes the connection, the publish is sent once more.
 */
Status publish_send(oncecache_client *client, DaemonConn *conn, const oncecache_key *key,
                    oncecache_draft *draft);
