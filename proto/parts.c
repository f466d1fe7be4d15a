#include "proto/parts.h"

#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "proto/bounds.h"
#include "proto/payload.h"

static const char *name_fault(const char *name) {
    if (!text_is_clean(name))
        return "holds a control character or is not UTF-8";
    if (name[0] == '/')
        return "starts with '/'";
    for (const char *step = name;; step++) {
        size_t length = strcspn(step, "/");
        if (length == 2 && strncmp(step, "..", 2) == 0)
            return "has a '..' component";
        if (length == 0 || (length == 1 && step[0] == '.'))
            return "has an empty or '.' component";
        step += length;
        if (*step == '\0')
            return NULL;
    }
}

Status part_name_check(const char *name) {
    if (strlen(name) > PART_NAME_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the part name '%.40s...' is longer than %d bytes",
                         name, PART_NAME_MAX);
    const char *fault = name_fault(name);
    if (fault)
        return error_set(ONCECACHE_E_INVALID, "the part name '%.200s' %s", name, fault);
    return ONCECACHE_OK;
}

const Pb__Part *parts_find(Parts parts, const char *name) {
    for (size_t i = 0; i < parts.count; i++)
        if (strcmp(parts.items[i]->name, name) == 0)
            return parts.items[i];
    return NULL;
}

uint64_t parts_size(Parts parts) {
    uint64_t size = 0;

    for (size_t i = 0; i < parts.count; i++)
        size += part_is_present(parts.items[i]) ? parts.items[i]->size : 0;
    return size;
}

Status parts_check_layout(Parts parts, uint64_t payload_size) {
    uint64_t end = 0;

    for (size_t i = 0; i < parts.count; i++) {
        const Pb__Part *part = parts.items[i];
        if (!part_is_present(part))
            continue;
        if (part->offset != part_aligned(end) || part->offset > payload_size ||
            part->size > payload_size - part->offset)
            return error_set(ONCECACHE_E_INVALID,
                             "the part '%s' is not in its place in the payload", part->name);
        end = part->offset + part->size;
    }
    if (end != payload_size)
        return error_set(ONCECACHE_E_INVALID, "the payload is larger than its parts");
    return ONCECACHE_OK;
}

static int name_compare(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static Status parts_check_names(Parts parts) {
    AUTO(free) char **names = calloc(parts.count + 1, sizeof *names);
    size_t total = 0;

    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < parts.count; i++) {
        names[i] = parts.items[i]->name;
        TRY(part_name_check(names[i]));
        total += strlen(names[i]);
    }
    if (total > PART_NAMES_SIZE_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the parts' names take more than %s",
                         size_readable(PART_NAMES_SIZE_MAX).text);
    qsort(names, parts.count, sizeof *names, name_compare);
    for (size_t i = 1; i < parts.count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return error_set(ONCECACHE_E_INVALID, "two parts are named '%s'", names[i]);
    return ONCECACHE_OK;
}

static Status parts_check(Parts parts, uint64_t payload_size, size_t count_max, uint64_t size_max) {
    if (parts.count > count_max)
        return error_set(ONCECACHE_E_LIMIT, "%zu parts are more than the limit of %zu", parts.count,
                         count_max);
    for (size_t i = 0; i < parts.count; i++)
        if (part_is_present(parts.items[i]) && parts.items[i]->size > size_max)
            return error_set(ONCECACHE_E_LIMIT, "the part '%s' is larger than the limit of %s",
                             parts.items[i]->name, size_readable(size_max).text);
    TRY(parts_check_names(parts));
    return parts_check_layout(parts, payload_size);
}

Status parts_check_required(Parts parts, uint64_t payload_size) {
    TRY(parts_check(parts, payload_size, REQUIRED_PARTS_MAX, PART_SIZE_MAX));
    for (size_t i = 0; i < parts.count; i++)
        if (!part_is_present(parts.items[i]))
            return error_set(ONCECACHE_E_INVALID, "the required part '%s' is left out",
                             parts.items[i]->name);
    if (!parts_find(parts, ONCECACHE_EXECUTABLE))
        return error_set(ONCECACHE_E_INVALID, "there is no part named '" ONCECACHE_EXECUTABLE "'");
    return ONCECACHE_OK;
}

Status parts_check_attached(Parts parts, uint64_t payload_size) {
    return parts_check(parts, payload_size, ATTACHMENTS_MAX, ATTACHMENT_SIZE_MAX);
}
