/*
 * A file system is local only if it is listed here as local: there are too many shared ones to list
 * them all. statfs() tells most types apart, but gives one number for everything on FUSE, so those
 * are looked up in the mount table.
 */
#include "base/file_system.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/files.h"

/* The numbers are written out because old kernel headers lack many of them. */
#define TYPE_FUSE 0x65735546

static const struct {
    uint32_t type;
    FileSystem system;
} known[] = {
    {0x0000ef53, {LOCALITY_LOCAL, false, "ext4"}},
    {0x58465342, {LOCALITY_LOCAL, false, "XFS"}},
    {0x9123683e, {LOCALITY_LOCAL, false, "Btrfs"}},
    {0x2fc12fc1, {LOCALITY_LOCAL, false, "ZFS"}},
    {0xf2f52010, {LOCALITY_LOCAL, false, "F2FS"}},
    {0xca451a4e, {LOCALITY_LOCAL, false, "bcachefs"}},
    /* Writes go to the upper layer, which the kernel forbids two mounts to share. */
    {0x794c7630, {LOCALITY_LOCAL, false, "overlayfs"}},
    {0x01021994, {LOCALITY_LOCAL, true, "tmpfs"}},
    {0x858458f6, {LOCALITY_LOCAL, true, "ramfs"}},

    {0x00006969, {LOCALITY_NETWORK, false, "NFS"}},
    {0x0000517b, {LOCALITY_NETWORK, false, "SMB"}},
    {0xff534d42, {LOCALITY_NETWORK, false, "SMB"}},
    {0xfe534d42, {LOCALITY_NETWORK, false, "SMB"}},
    {0x5346414f, {LOCALITY_NETWORK, false, "AFS"}},
    {0x6b414653, {LOCALITY_NETWORK, false, "AFS"}},
    {0x01021997, {LOCALITY_NETWORK, false, "9p"}},
    {0x00c36400, {LOCALITY_NETWORK, false, "Ceph"}},
    {0x0bd00bd0, {LOCALITY_NETWORK, false, "Lustre"}},
    {0x47504653, {LOCALITY_NETWORK, false, "GPFS"}},
    {0x19830326, {LOCALITY_NETWORK, false, "BeeGFS"}},
};

/* Gives the type that the mount table has for the path's device, such as "fuse.sshfs". */
static bool mount_type_find(const char *path, FileSystem *system) {
    AUTO(fclose) FILE *table = fopen("/proc/self/mountinfo", "re");
    AUTO(free) char *line = NULL;
    char device[32];
    size_t capacity = 0;
    struct stat file;

    if (!table || stat(path, &file) < 0)
        return false;
    snprintf(device, sizeof device, "%u:%u", major(file.st_dev), minor(file.st_dev));
    while (getline(&line, &capacity, table) > 0) {
        /* A line is "ID PARENT DEVICE ... - TYPE ...". Spaces within its paths are escaped. */
        const char *rest = strstr(line, " - ");
        char mounted[sizeof device];
        if (rest && sscanf(line, "%*s %*s %31s", mounted) == 1 && strcmp(mounted, device) == 0)
            return sscanf(rest, " - %47s", system->name) == 1;
    }
    return false;
}

FileSystem file_system_of(const char *path) {
    FileSystem system = {LOCALITY_UNKNOWN};
    char existing[PATH_MAX];
    struct statfs found = {0};

    path_existing(existing, path);
    (void)statfs(existing, &found);
    uint32_t type = (uint32_t)found.f_type;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].type == type)
            return known[i].system;
    if (!mount_type_find(existing, &system))
        snprintf(system.name, sizeof system.name, "a file system of type %#x", type);
    /* Rootless Podman and Apptainer use this in place of overlayfs. */
    if (type == TYPE_FUSE && strcmp(system.name, "fuse.fuse-overlayfs") == 0)
        system.locality = LOCALITY_LOCAL;
    return system;
}
