/*
 * The key builder. Each field is hashed separately, and only its digest and a short text are kept.
 * Finishing sorts the fields by name and hashes that list (see key_digest_of). A finished key never
 * changes, so threads may share it.
 */
#include "client/lib/key.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/switches.h"
#include "base/text.h"
#include "proto/message.h"

static KeyField *field_of(Pb__Field *message) {
    return CONTAINER_OF(message, KeyField, message);
}

oncecache_status oncecache_key_new(const char *name, oncecache_key **out) {
    REQUIRE(out);
    oncecache_key *key = *out = calloc(1, sizeof *key);

    if (!key)
        return error_no_memory();
    key->references = 1;
    text_copy_clean(key->name, sizeof key->name, name ? name : "");
    pb__key__init(&key->message);
    key->message.name = key->name;
    key->message.digest = bytes_view(key->digest, DIGEST_SIZE);
    key->message.fields = key->fields;
    return ONCECACHE_OK;
}

oncecache_key *key_ref(const oncecache_key *shared) {
    oncecache_key *key = (oncecache_key *)shared;

    atomic_fetch_add(&key->references, 1);
    return key;
}

void oncecache_key_free(oncecache_key *key) {
    if (!key || atomic_fetch_sub(&key->references, 1) > 1)
        return;
    for (size_t i = 0; i < key->message.n_fields; i++) {
        hasher_free(field_of(key->fields[i])->stream);
        free(field_of(key->fields[i]));
    }
    for (size_t i = 0; i < key->dump_count; i++) {
        free(key->dumps[i].label);
        free(key->dumps[i].folder);
    }
    free(key);
}

static Status key_require_open(const oncecache_key *key) {
    REQUIRE(key);
    if (key->finished)
        return error_set(ONCECACHE_E_INVALID, "the key is already finished");
    return failure_raise(&key->failure);
}

/*
 * A key that silently lacked a field would fetch a wrong executable, so the first error is kept,
 * and every later step returns it.
 */
#define KEY_STEP(key, step)                                                                        \
    do {                                                                                           \
        TRY(key_require_open(key));                                                                \
        return failure_keep(&(key)->failure, step);                                                \
    } while (0)

static KeyField *field_find(const oncecache_key *key, const char *name) {
    for (size_t i = 0; name && i < key->message.n_fields; i++)
        if (strcmp(key->fields[i]->name, name) == 0)
            return field_of(key->fields[i]);
    return NULL;
}

static Status field_begin(oncecache_key *key, const char *name, KeyField **out) {
    if (!name || !text_is_word(name))
        return error_set(ONCECACHE_E_INVALID,
                         "the field name '%.100s' is not 1 to %d letters, digits, '_', '-' or '.'",
                         name ? name : "", WORD_MAX);
    if (field_find(key, name))
        return error_set(ONCECACHE_E_INVALID, "the key already has a field '%s'", name);
    if (key->message.n_fields == FIELDS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "a key may have at most %d fields", FIELDS_MAX);

    KeyField *field = *out = calloc(1, sizeof *field);
    if (!field)
        return error_no_memory();
    snprintf(field->name, sizeof field->name, "%s", name);
    pb__field__init(&field->message);
    field->message.name = field->name;
    field->message.text = field->text;
    field->message.sha256 = bytes_view(field->digest, DIGEST_SIZE);
    key->fields[key->message.n_fields++] = &field->message;
    return hasher_new(&field->stream);
}

static Status field_write(void *field, const void *data, size_t size) {
    if (size > 0)
        REQUIRE(data);
    return hasher_add(((KeyField *)field)->stream, data, size);
}

static Status field_end(KeyField *field) {
    AUTO(hasher_free) Hasher *stream = take(field->stream);
    return stream ? hasher_finish(stream, field->digest) : ONCECACHE_OK;
}

static Status field_add(oncecache_key *key, const char *name, const void *data, size_t size,
                        const char *text) {
    KeyField *field;

    TRY(field_begin(key, name, &field));
    /* The text is stored with every entry, so only oncecache_key_describe() may set a long one. */
    text_copy_clean(field->text, LABEL_MAX + 1, text);
    TRY(field_write(field, data, size));
    return field_end(field);
}

static Status field_add_text(oncecache_key *key, const char *name, const char *text) {
    REQUIRE(text);
    return field_add(key, name, text, strlen(text), text);
}

static Status field_add_file(oncecache_key *key, const char *name, const char *path) {
    KeyField *field;

    REQUIRE(path);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno("cannot open %s", path);
    TRY(field_begin(key, name, &field));
    text_copy_clean(field->text, sizeof field->text, path_name(path));
    TRY(file_stream(fd, path, field_write, field));
    return field_end(field);
}

static Status field_append(oncecache_key *key, const char *name, const void *data, size_t size) {
    KeyField *field = field_find(key, name);

    /* For a field that was added whole, this fails as a repeat. */
    if (!field || !field->stream)
        TRY(field_begin(key, name, &field));
    return field_write(field, data, size);
}

static Status field_describe(oncecache_key *key, const char *name, const char *text) {
    KeyField *field = field_find(key, name);

    REQUIRE(text);
    if (!field)
        return error_set(ONCECACHE_E_INVALID, "the key has no field '%.100s'", name ? name : "");
    text_copy_clean(field->text, sizeof field->text, text);
    return ONCECACHE_OK;
}

Status key_add_digested(oncecache_key *key, const char *name, const uint8_t digest[DIGEST_SIZE],
                        const char *text) {
    KeyField *field;

    TRY(field_begin(key, name, &field));
    hasher_free(take(field->stream));
    memcpy(field->digest, digest, DIGEST_SIZE);
    return field_describe(key, name, text);
}

static Status dump_add(oncecache_key *key, const char *label, const char *what,
                       const char *folder) {
    char name[WORD_MAX + 2], absolute[PATH_MAX];

    if (!label || !text_is_word(label) || label[0] == '.')
        return error_set(ONCECACHE_E_INVALID, "a dump's label must be one word");
    if (!text_is_set(folder))
        return error_set(ONCECACHE_E_INVALID, "the dump '%s' has no folder", label);
    if (key->dump_count == DUMPS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "a key may ask for at most %d dumps", DUMPS_MAX);
    snprintf(name, sizeof name, "dump.%s", label);
    TRY(field_add_text(key, name, what));
    TRY(path_absolute(absolute, folder));

    KeyDump *dump = &key->dumps[key->dump_count++];
    *dump = (KeyDump){strdup(label), strdup(absolute)};
    return dump->label && dump->folder ? ONCECACHE_OK : error_no_memory();
}

static int field_compare(const void *left, const void *right) {
    return strcmp((*(Pb__Field *const *)left)->name, (*(Pb__Field *const *)right)->name);
}

static void key_seal(oncecache_key *key) {
    assert(!key->finished && key->failure.status >= 0);
    hex_encode(key->hex, key->digest, DIGEST_SIZE);
    key->finished = true;
}

static Status key_finish(oncecache_key *key) {
    key->keeps_ir =
        key->offers_ir && (key->dump_count > 0 || switch_is_on(secure_getenv("ONCECACHE_KEEP_IR")));
    if (key->keeps_ir)
        TRY(field_add(key, "keep_ir", "1", 1, "--keep-ir"));
    for (size_t i = 0; i < key->message.n_fields; i++)
        TRY(field_end(field_of(key->fields[i])));
    qsort(key->fields, key->message.n_fields, sizeof(Pb__Field *), field_compare);
    TRY(key_digest_of(key->fields, key->message.n_fields, key->digest));
    key_seal(key);
    return ONCECACHE_OK;
}

oncecache_status oncecache_key_add(oncecache_key *key, const char *field, const void *data,
                                   size_t size) {
    KEY_STEP(key, field_add(key, field, data, size, ""));
}

oncecache_status oncecache_key_add_text(oncecache_key *key, const char *field, const char *text) {
    KEY_STEP(key, field_add_text(key, field, text));
}

oncecache_status oncecache_key_add_file(oncecache_key *key, const char *field, const char *path) {
    KEY_STEP(key, field_add_file(key, field, path));
}

oncecache_status oncecache_key_append(oncecache_key *key, const char *field, const void *data,
                                      size_t size) {
    KEY_STEP(key, field_append(key, field, data, size));
}

oncecache_status oncecache_key_describe(oncecache_key *key, const char *field, const char *text) {
    KEY_STEP(key, field_describe(key, field, text));
}

oncecache_status oncecache_key_add_dump(oncecache_key *key, const char *label, const char *what,
                                        const char *folder) {
    KEY_STEP(key, dump_add(key, label, what, folder));
}

oncecache_status oncecache_key_finish(oncecache_key *key) {
    KEY_STEP(key, key_finish(key));
}

oncecache_status oncecache_key_offer_ir(oncecache_key *key, oncecache_ir_fn *produce, void *user) {
    TRY(key_require_open(key));
    key->offers_ir = true;
    key->produce_ir = produce;
    key->ir_user = user;
    return ONCECACHE_OK;
}

oncecache_status oncecache_key_from_digest(const char *name,
                                           const uint8_t digest[ONCECACHE_KEY_SIZE],
                                           oncecache_key **key) {
    REQUIRE(key);
    *key = NULL;
    REQUIRE(digest);
    TRY(oncecache_key_new(name, key));
    memcpy((*key)->digest, digest, DIGEST_SIZE);
    key_seal(*key);
    return ONCECACHE_OK;
}

oncecache_status oncecache_key_from_hex(const char *name, const char *hex, oncecache_key **key) {
    uint8_t digest[DIGEST_SIZE];

    REQUIRE(key);
    *key = NULL;
    REQUIRE(hex);
    if (hex_decode(digest, sizeof digest, hex) != 2 * DIGEST_SIZE)
        return error_set(ONCECACHE_E_INVALID, "malformed key '%.80s': a key is %d hex digits", hex,
                         2 * DIGEST_SIZE);
    return oncecache_key_from_digest(name, digest, key);
}

const uint8_t *oncecache_key_digest(const oncecache_key *key) {
    return key && key->finished ? key->digest : NULL;
}

const char *oncecache_key_hex(const oncecache_key *key) {
    return key && key->finished ? key->hex : NULL;
}

bool oncecache_key_keeps_ir(const oncecache_key *key) {
    return key && key->finished && key->keeps_ir;
}

Status key_require_finished(const oncecache_key *key) {
    REQUIRE(key);
    TRY(failure_raise(&key->failure));
    return key->finished ? ONCECACHE_OK : error_set(ONCECACHE_E_INVALID, "the key is not finished");
}

const char *key_label(const oncecache_key *key) {
    return *key->name ? key->name : key->hex;
}
