#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "daemon/runtime/log.h"
#include "daemon/store/lmdb/folder.h"

static char folder[] = "/dev/shm/oncecache-fuzz-XXXXXX";

static void folder_remove(void) {
    AUTO(close) int fd = open(folder, O_RDONLY | O_DIRECTORY);

    unlinkat(fd, DATA_FILE, 0);
    unlinkat(fd, "format-1", 0);
    rmdir(folder);
}

const char *fuzz_store_folder(void) {
    if (!mkdtemp(folder) || atexit(folder_remove) != 0)
        abort();
    log_set_level(LEVEL_ERROR);
    return folder;
}

void fuzz_frames(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                 FrameVisitor *visit, void *context) {
    FrameReader reader;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 ||
        send(pair[0], data, size, MSG_DONTWAIT) < 0)
        abort();
    close(pair[0]);
    frame_reader_init(&reader, type);
    for (Status status = ONCECACHE_OK; status >= 0;) {
        AUTO(frame_clear) Frame frame = {0};
        status = frame_read(&reader, pair[1], &frame);
        if (status == ONCECACHE_OK && !visit(context, &frame))
            break;
    }
    frame_reader_clear(&reader);
    close(pair[1]);
}
