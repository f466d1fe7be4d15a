/*
 * The usage is a cell that holds its numbers in its version, so it can change on a full disk. Each
 * number has a fixed count of digits, and is cut down to the largest that fits.
 */
#include "daemon/fleet/engines/folder/usage.h"

#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "daemon/fleet/engines/folder/cell_folder.h"

#define ATTEMPTS_MAX 16

Usage usage_parse(const char *text) {
    uint64_t numbers[7];

    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end;
        numbers[i] = strtoull(text, &end, 16);
        text = end + (*end == '-');
    }
    return (Usage){numbers[0], numbers[1], numbers[2], numbers[3],
                   numbers[4], numbers[5], numbers[6]};
}

Status usage_format(const Usage *usage, Version *version) {
    const struct {
        uint64_t value;
        int digits;
    } numbers[] = {
        {usage->bytes, 15},           {usage->max_size, 15}, {usage->began_at, 12},
        {usage->cursor, 7},           {usage->measured, 15}, {usage->oldest, 12},
        {usage->previous_oldest, 12},
    };
    /* Or two hosts that make the same change would both take the new head for their own. */
    uint64_t random;
    size_t length = 0;

    TRY(random_fill(&random, sizeof random));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        length += (size_t)snprintf(
            version->text + length, sizeof version->text - length, "%0*" PRIx64 "-",
            numbers[i].digits, MIN(numbers[i].value, (UINT64_C(1) << 4 * numbers[i].digits) - 1));
    snprintf(version->text + length, sizeof version->text - length, "%016" PRIx64, random);
    return ONCECACHE_OK;
}

Status usage_update(Mount *mount, UsageChange *change, void *context, Usage *result) {
    AUTO(cell_folder_close) CellFolder cell = CELL_FOLDER_CLOSED;

    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        CellContent content = {.name = USAGE_PLACE->file};
        uint64_t now;
        TRY(cell_folder_open(&cell, mount, USAGE_PLACE, true));
        TRY(mount_now(mount, &now));

        Usage found = usage_parse(cell.version.text);
        *result = found;
        change(context, result, now);
        if (memcmp(result, &found, sizeof found) == 0)
            return ONCECACHE_OK;
        TRY(usage_format(result, &content.version));

        Status status = cell_folder_write(&cell, &content);
        if (status != STATUS_CONFLICT)
            return status;
    }
    return error_set(
        ONCECACHE_E_UNAVAILABLE,
        "cannot update the folder's recorded size, because other hosts keep changing it");
}
