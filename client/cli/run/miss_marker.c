#include "client/cli/run/miss_marker.h"

#include <sys/stat.h>

#include "base/text.h"
#include "client/common/child.h"
#include "client/lib/lease.h"

Status miss_marker_begin(MissMarker *file) {
    const char *outer = getenv(MISS_FILE_VARIABLE), *folder = getenv("TMPDIR");

    TRY(path_format(file->outer, "%s", outer ? outer : ""));
    TRY(path_format(file->path, "%s/oncecache-misses-XXXXXX",
                    folder && folder[0] == '/' ? folder : "/tmp"));
    AUTO(close) int fd = mkstemp(file->path);
    if (fd < 0)
        return error_from_errno("--require-hits: cannot make %s", file->path);
    return variable_set(MISS_FILE_VARIABLE, file->path);
}

bool miss_marker_is_set(const MissMarker *file) {
    struct stat found;
    return stat(file->path, &found) == 0 && found.st_size > 0;
}

void miss_marker_end_cleanup(MissMarker *file) {
    if (miss_marker_is_set(file))
        miss_file_mark(file->outer);
    if (*file->path)
        unlink(file->path);
    *file->path = 0;
}
