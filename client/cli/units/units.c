/* oncecache units: the hash of each device compilation unit in a file. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/quantity.h"
#include "base/text.h"
#include "client/cli/format/json.h"
#include "client/cli/units/scan.h"
#include "client/common/command.h"

enum {
    JSON
};

static json_t *json_from_words(const char *text) {
    AUTO(json_decref) json_t *list = json_array();

    while (*text) {
        size_t length = strcspn(text, " ");
        if (json_array_append_new(list, json_stringn(text, length)) < 0)
            return NULL;
        text += length + (text[length] == ' ');
    }
    return take(list);
}

/* Collects all units before printing, so that a damaged file never yields a partial list. */
static Status unit_collect(void *list, const FoundUnit *unit) {
    char hex[DIGEST_HEX_SIZE];

    /* clang-format off */
    json_t *item = json_pack("{ss so ss so ss? ss? so}",
                             "sha256", hex_encode(hex, unit->digest, DIGEST_SIZE),
                             "size", json_from_count(unit->size),
                             "format", unit->format,
                             "architectures", json_from_words(unit->architectures),
                             "member", unit->member,
                             "section", unit->section,
                             "offset", json_from_count(unit->offset));
    /* clang-format on */
    return json_array_append_new(list, item) < 0 ? error_no_memory() : ONCECACHE_OK;
}

static Status file_collect(const char *path, json_t *list) {
    /* Not blocking, so that a FIFO is refused instead of waited for. */
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat file;

    if (fd < 0 || fstat(fd, &file) < 0)
        return error_from_errno("cannot open %s", path);
    if (!S_ISREG(file.st_mode) || file.st_size == 0)
        return error_set(ONCECACHE_E_SYSTEM, "%s is %s", path,
                         S_ISREG(file.st_mode) ? "empty" : "not a regular file");

    size_t size = (size_t)file.st_size;
    void *image = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (image == MAP_FAILED)
        return error_from_errno("cannot read %s", path);
    Status status = units_scan(image, size, unit_collect, list);
    munmap(image, size);
    /* Not ONCECACHE_E_INVALID, whose exit status would mean a wrong command line. */
    return status < 0 ? error_set(ONCECACHE_E_SYSTEM, "%s: %s", path, error_message()) : status;
}

static const char *item_text(const json_t *item, const char *name) {
    return json_string_value(json_object_get(item, name));
}

static void table_print(const json_t *list) {
    static const char heading[] = "MEMBER";
    int width = 0;
    size_t i, j;
    json_t *item, *name;

    json_array_foreach(list, i, item) {
        const char *member = item_text(item, "member");
        if (member)
            width = MAX(width, (int)MAX(strlen(member), strlen(heading)) + 2);
    }
    printf("%-64s  %9s  %-*sARCHITECTURES\n", "SHA-256", "SIZE", width, width ? heading : "");
    json_array_foreach(list, i, item) {
        const json_t *architectures = json_object_get(item, "architectures");
        json_int_t size = json_integer_value(json_object_get(item, "size"));

        printf("%s  %9s  %-*s", item_text(item, "sha256"), size_readable((uint64_t)size).text,
               width, width ? item_text(item, "member") : "");
        json_array_foreach(architectures, j, name) {
            printf("%s%s", j > 0 ? " " : "", json_string_value(name));
        }
        puts(json_array_size(architectures) > 0 ? "" : "-");
    }
}

static int units(Invocation *invocation) {
    AUTO(json_decref) json_t *list = json_array();
    const char *path = invocation->operands[0];

    TRY(file_collect(path, list));
    if (option_value(invocation, JSON)) {
        TRY(json_print_whole(json_incref(list)));
    } else if (json_array_size(list) > 0) {
        table_print(list);
    } else {
        say("%s holds no CUDA or HIP fat binary", path);
    }
    return json_array_size(list) > 0 ? EXIT_DONE : EXIT_MISS;
}

const Command units_command = {
    .name = "units",
    .operands = "FILE",
    .operand_count = 1,
    .summary = "List the hash of each CUDA or HIP compilation unit in a file",
    .details = "FILE is an object, a library, a program or a bare fat binary. A hash covers only\n"
               "device code, and is the same before and after linking. This needs no daemon.",
    .example = "oncecache units libkernels.so",
    .options = {[JSON] = {"json", 0, OPTION_FLAG, NULL,
                          "print JSON, with each unit's position in the file"}},
    .run = units,
};
