/*
 * The life of a dump folder:
 *
 * 1. The holder makes `.oncecache-<key>-<boot>-<random>` and locks it with flock().
 * 2. The compiler writes there, and a publish attaches the files.
 * 3. The folder is renamed to `<name>-<key>` or `<name>-<key>.failed`, or removed.
 *
 * A holder that dies leaves an unlocked hidden folder, which the next holder of that key removes in
 * a sweep. A sweep can also remove a folder between its mkdir() and its flock(), so step 1 is tried
 * a few times.
 */
#include "client/lib/dumps.h"

#include <assert.h>
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/random.h"
#include "base/text.h"
#include "base/tree.h"

#define KEY_DIGITS 12
#define NAME_SIZE 100
#define PREFIX_SIZE 64
#define CREATE_ATTEMPTS 3

DEFINE_CLEANUP(DIR *, closedir)

/*
 * Locks in a network folder may not reach other hosts. So the prefix has a hash of the boot id, and
 * each host sweeps only the folders that it made.
 */
static Status hidden_prefix(const oncecache_key *key, char prefix[PREFIX_SIZE]) {
    char boot_id[BOOT_ID_SIZE], hex[DIGEST_HEX_SIZE];
    uint8_t digest[DIGEST_SIZE];
    bool known = boot_id_read(boot_id);

    /* With the newline, so that folders of every version of the library have the same prefix. */
    boot_id[BOOT_ID_SIZE - 1] = '\n';
    TRY(digest_of(boot_id, known ? BOOT_ID_SIZE : 0, digest));
    snprintf(prefix, PREFIX_SIZE, ".oncecache-%.*s-%.8s-", KEY_DIGITS, key->hex,
             hex_encode(hex, digest, DIGEST_SIZE));
    return ONCECACHE_OK;
}

static Status hidden_path(const oncecache_key *key, const char *parent, char path[PATH_MAX]) {
    char prefix[PREFIX_SIZE], hex[17];
    uint8_t random[8];

    TRY(hidden_prefix(key, prefix));
    TRY(random_fill(random, sizeof random));
    return path_format(path, "%s/%s%s", parent, prefix, hex_encode(hex, random, sizeof random));
}

Status dumps_folder_path(char path[PATH_MAX], const char *parent, const oncecache_key *key,
                         DumpOutcome outcome) {
    char name[NAME_SIZE];

    text_copy_clean(name, sizeof name, *key->name ? key->name : "unnamed");
    for (char *c = name; *c; c++)
        if (*c == '/' || *c == ' ' || (c == name && *c == '.'))
            *c = '_';
    return path_format(path, "%s/%s-%.*s%s", parent, name, KEY_DIGITS, key->hex,
                       outcome == DUMPS_KEEP_AS_FAILED ? ".failed" : "");
}

static void parent_sweep(const oncecache_key *key, const char *parent) {
    AUTO(closedir) DIR *listing = opendir(parent);
    char prefix[PREFIX_SIZE], path[PATH_MAX];

    if (!listing || hidden_prefix(key, prefix) < 0)
        return;
    for (const struct dirent *item; (item = readdir(listing));) {
        GuardedFd lock;
        if (strncmp(item->d_name, prefix, strlen(prefix)) != 0 ||
            path_format(path, "%s/%s", parent, item->d_name) < 0 || !guarded_folder(&lock, path))
            continue;
        if (flock(lock.fd, LOCK_EX | LOCK_NB) == 0)
            tree_remove(path);
        guarded_close(&lock);
    }
}

void dumps_sweep(const oncecache_key *key) {
    for (size_t i = 0; i < key->dump_count; i++)
        parent_sweep(key, key->dumps[i].folder);
}

/* Locks the new folder. False if a sweep got to it first. */
static bool folder_claim(DumpFolder *folder, const char *path) {
    if (!guarded_folder(&folder->lock, path))
        return false;
    /* On a file system without flock(), no lock is needed: sweeps remove nothing there. */
    bool taken = flock(folder->lock.fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    if (!taken && access(path, F_OK) == 0)
        return true;
    guarded_close(&folder->lock);
    return false;
}

static Status folder_create(DumpFolder *folder, const oncecache_key *key) {
    char path[PATH_MAX];

    for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
        TRY(hidden_path(key, folder->request->folder, path));
        if (mkdir(path, 0777) < 0)
            break;
        if (folder_claim(folder, path)) {
            folder->path = strdup(path);
            return folder->path ? ONCECACHE_OK : error_no_memory();
        }
    }
    return error_from_errno("cannot make a folder in %s", folder->request->folder);
}

static DumpFolder *folder_in_same_place(Dumps *dumps, const char *parent) {
    struct stat wanted, known;

    for (size_t i = 0; i < dumps->count; i++)
        if (stat(parent, &wanted) == 0 && stat(dumps->folders[i].request->folder, &known) == 0 &&
            wanted.st_dev == known.st_dev && wanted.st_ino == known.st_ino)
            return &dumps->folders[i];
    return NULL;
}

Status dumps_open(Dumps *dumps, const oncecache_key *key) {
    assert(key->finished && key->dump_count <= DUMPS_MAX);
    *dumps = (Dumps){.key = key};
    dumps_sweep(key);
    for (size_t i = 0; i < key->dump_count; i++) {
        TRY(folder_make(key->dumps[i].folder, 0777));
        DumpFolder *folder = folder_in_same_place(dumps, key->dumps[i].folder);
        if (!folder) {
            folder = &dumps->folders[dumps->count++];
            *folder = (DumpFolder){.request = &key->dumps[i], .lock.fd = -1};
            TRY(folder_create(folder, key));
        }
        dumps->paths[i] = folder->path;
    }
    return ONCECACHE_OK;
}

typedef struct AttachContext {
    oncecache_draft *draft;
    const char *label;
    Failure failure;
} AttachContext;

static void file_attach(void *context, const char *path, const char *relative) {
    AttachContext *attach = context;
    char name[PATH_MAX];
    Status status = path_format(name, "%s/%s", attach->label, relative);

    if (status >= 0)
        status = oncecache_draft_attach_file(attach->draft, name, path);
    if (status < 0)
        failure_keep(&attach->failure, status);
}

Status dumps_attach(const Dumps *dumps, oncecache_draft *draft) {
    AttachContext attach = {.draft = draft};

    for (size_t i = 0; i < dumps->count; i++) {
        attach.label = dumps->folders[i].request->label;
        Status status = tree_visit_files(dumps->folders[i].path, file_attach, &attach);
        if (status < 0)
            failure_keep(&attach.failure, status);
    }
    return failure_raise(&attach.failure);
}

/*
 * An earlier compile's folder is moved away before it is removed, so it is never seen half empty.
 */
static Status folder_rename(const DumpFolder *folder, const oncecache_key *key,
                            DumpOutcome outcome) {
    char final[PATH_MAX], aside[PATH_MAX];

    TRY(dumps_folder_path(final, folder->request->folder, key, outcome));
    TRY(hidden_path(key, folder->request->folder, aside));
    bool replacing = rename(final, aside) == 0;
    Status status = rename(folder->path, final) == 0
                        ? ONCECACHE_OK
                        : error_from_errno("cannot rename %s to %s", folder->path, final);
    if (replacing)
        tree_remove(aside);
    return status;
}

Status dumps_finish(Dumps *dumps, DumpOutcome outcome) {
    Status status = ONCECACHE_OK;

    for (size_t i = 0; i < dumps->count; i++) {
        const DumpFolder *folder = &dumps->folders[i];
        /* A compile that dumped nothing leaves nothing. */
        if (!folder->path || rmdir(folder->path) == 0)
            continue;
        if (outcome == DUMPS_DISCARD)
            tree_remove(folder->path);
        else if (folder_rename(folder, dumps->key, outcome) < 0)
            status = ONCECACHE_E_SYSTEM;
    }
    /*
     * A dead holder's socket can close before its folder's lock is released, so the sweep in
     * dumps_open() may have skipped that folder.
     */
    if (dumps->count > 0 && status >= 0)
        dumps_sweep(dumps->key);
    dumps_clear(dumps);
    return status;
}

void dumps_clear(Dumps *dumps) {
    for (size_t i = 0; i < dumps->count; i++) {
        guarded_close(&dumps->folders[i].lock);
        free(dumps->folders[i].path);
    }
    *dumps = (Dumps){0};
}
