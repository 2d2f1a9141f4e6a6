// Keeps in the folder $DISK what the journal's files held when each was last synced, which is all
// that a power cut is sure to leave. Readers of that folder lock it first.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static void keep(int fd) {
    char link[64], path[PATH_MAX] = {0}, chunk[65536];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const char *disk = getenv("DISK");
    const char *name = readlink(link, path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
    if (!disk || !name || (strcmp(name, "/journal.db") && strcmp(name, "/journal.db-wal"))) return;

    int folder = open(disk, O_RDONLY | O_CLOEXEC);
    flock(folder, LOCK_EX);
    int copy = openat(folder, name + 1, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ssize_t length;
    for (off_t at = 0; (length = pread(fd, chunk, sizeof chunk, at)) > 0; at += length) {
        if (write(copy, chunk, length) != length) abort();
    }
    close(copy);
    flock(folder, LOCK_UN);
    close(folder);
}

int fsync(int fd) {
    keep(fd);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    return fsync(fd);
}
