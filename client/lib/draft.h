/* A draft: parts copied, once, straight into the payloads that a publish sends. */
#pragma once

#include "client/lib/entry.h"
#include "client/lib/handles.h"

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

    bool durable, imported;
    bool has_compile_ns, replaces;
    uint64_t compile_ns;
    uint8_t replaced_id[ONCECACHE_ID_SIZE];
    char token[2 * ONCECACHE_ID_SIZE + 1];   /* for a client that has none of `run --recompile` */
    uint8_t published_id[ONCECACHE_ID_SIZE]; /* zero unless its publish won */
};

/* Pours a part's bytes into `sink`. */
typedef Status PartStream(void *context, FileSink *sink, void *sink_context);

/* For an import. The second lists an attachment without its bytes. */
Status draft_add_streamed(oncecache_draft *draft, bool required, const char *name, uint64_t size,
                          PartStream *stream, void *context);
Status draft_list_absent(oncecache_draft *draft, const char *name, uint64_t size);

/* Checks that it is whole and ours, and lets nothing more in. */
Status draft_seal(oncecache_draft *draft);

/* Its required parts, as a fetch would have given them. */
Status draft_to_entry(oncecache_draft *draft, oncecache_entry **entry);

/* Runs the key's IR callback if its IRs are kept, and seals the draft. */
Status publish_prepare(const oncecache_key *key, oncecache_draft *draft);

/* OK or EXISTS. Takes `link`, a lease's; if that is NULL or lost, it borrows another. */
Status publish_send(oncecache_client *client, DaemonConn *conn, const oncecache_key *key,
                    oncecache_draft *draft);
