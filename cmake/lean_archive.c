/* Links only if libarchive.a can read and write tar.zst with no other library than zstd. */
#include <archive.h>

int main(void) {
    struct archive *reader = archive_read_new(), *writer = archive_write_new();

    return archive_read_support_filter_zstd(reader) + archive_read_support_format_tar(reader) +
           archive_read_open_fd(reader, 0, 1) + archive_write_add_filter_zstd(writer) +
           archive_write_set_format_gnutar(writer) + archive_write_open_fd(writer, 1);
}
