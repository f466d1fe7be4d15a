#pragma once

#include <stdatomic.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "daemon/config/fleet_settings.h"

/* Of a name: letters, digits, '_', '-', '.' and '/', with the terminator. */
#define ENGINE_NAME_SIZE 384
#define CELL_SIZE_MAX (4 * MIB)

/* Names one content of a cell. Empty for a cell that is not there. */
typedef struct Version {
    char text[128];
} Version;

typedef struct Cell {
    uint8_t *data; /* for free(). NULL if it is larger than CELL_SIZE_MAX, or no cell of ours */
    size_t size;
    Version version;
    uint64_t age_ms; /* since it was written, by the engine's own clock: at least this, or 0 */
} Cell;

static inline void cell_clear_cleanup(Cell *cell) {
    free(cell->data);
}

/* Fills `buffer` with the `size` bytes from `offset` on. It may be asked for some twice. */
typedef Status BlobSource(void *context, uint64_t offset, void *buffer, size_t size);

/* Gets the next bytes, in order. */
typedef Status BlobSink(void *context, const void *data, size_t size);

/* Gets the name of a cell that was written with `announce`. */
typedef void ChangeHandler(void *context, const char *name);

typedef struct Engine Engine;

/* What all connections to one engine share. It outlives them. */
typedef struct EngineSite {
    const struct EngineKind *kind;
    const FleetSettings *settings;
    _Atomic uint64_t requests;         /* commands or HTTP requests sent, retries included */
    _Atomic uint64_t bytes_downloaded; /* bytes, by all downloads */
    atomic_bool stopping;              /* calls that run should fail soon */
    void *shared;                      /* the kind's own, such as credentials */
} EngineSite;

/* A kind's connection starts with this. */
struct Engine {
    EngineSite *site;
    Engine *next; /* for the fleet's list of idle ones */
};

typedef struct EngineKind {
    /* Checks the settings. Touches no network, and runs no program. */
    Status (*site_open)(EngineSite *site);
    void (*site_close)(EngineSite *site);

    /* Connects on first use, and again by itself where the server has closed an idle connection. */
    Status (*open)(EngineSite *site, Engine **engine);
    void (*close)(Engine *engine);

    /* OK, or MISS with an empty version. */
    Status (*read)(Engine *engine, const char *name, Cell *cell);
    /*
     * OK, or CONFLICT if the cell's version is not `expected`. With a NULL `expected` it writes in
     * any case. With `announce`, an engine that can tells those who listen.
     */
    Status (*write)(Engine *engine, const char *name, const void *data, size_t size,
                    const Version *expected, bool announce);
    /* Gives the names of up to two cells that start with `prefix`; empty ones for the rest. */
    Status (*find)(Engine *engine, const char *prefix, char names[2][ENGINE_NAME_SIZE]);

    /* `size` is above 0. One that fails leaves nothing behind, as far as it can. */
    Status (*put_blob)(Engine *engine, const char *name, uint64_t size, BlobSource *source,
                       void *context);
    /* Of a blob that should have `size` bytes. MISS if it, or any piece of it, is not there. */
    Status (*get_blob)(Engine *engine, const char *name, uint64_t size, BlobSink *sink,
                       void *context);
    /* OK also if it is not there. */
    Status (*remove_blob)(Engine *engine, const char *name, uint64_t size);

    /* Calls `changed` until the site is stopping (OK) or the connection fails. May be NULL. */
    Status (*listen)(Engine *engine, ChangeHandler *changed, void *context);
} EngineKind;

/* ---- For the engines themselves ---- */

#define CELL_FOLDER "cell/"
#define BLOB_FOLDER "blob/"

/* Such a name needs no quoting in a URL, in XML or in a pattern. It may be empty, as a prefix is.
 */
bool name_is_valid(const char *name, size_t length);
Status name_check(const char *name);
/* Of one that is to be written. */
Status cell_check(const char *name, size_t size);

/* The name in `key`, if that is `start` and a name. The key comes from a server. */
bool name_from_key(char name[ENGINE_NAME_SIZE], const char *start, const char *key, size_t length);

/* Keeps a name for find(), if it has the prefix and is new. Returns whether there are two now. */
bool names_add(char names[2][ENGINE_NAME_SIZE], const char *prefix, const char *name);
