/* A small /dev/shm, for each process, which memfd files share. As on a full tmpfs, reserving space fails with
 * ENOSPC, while ftruncate succeeds and touching a page that there was no room for raises SIGBUS. */
#include "host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A file that this process has grown. It takes up room for as long as it is open, mapped or named. */
struct file {
    dev_t device;
    ino_t inode;
    off_t size;
    bool alive;
    char path[NAME_MAX + 16];
    struct file *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct file *files;

static void reset_lock(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, reset_lock);
}

static struct file *find(dev_t device, ino_t inode) {
    struct file *file = files;
    while (file && (file->device != device || file->inode != inode))
        file = file->next;
    return file;
}

static void mark_alive(dev_t device, ino_t inode) {
    struct file *file = find(device, inode);
    if (file)
        file->alive = true;
}

static void mark_open_files(void) {
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return;
    struct stat status;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0)
            mark_alive(status.st_dev, status.st_ino);
    closedir(directory);
}

static void mark_mapped_files(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    unsigned major, minor;
    unsigned long inode;
    while (fscanf(maps, "%*s %*s %*s %x:%x %lu%*[^\n]", &major, &minor, &inode) == 3)
        mark_alive(makedev(major, minor), inode);
    fclose(maps);
}

static off_t room_in_use(void) {
    struct stat status;
    for (struct file *file = files; file; file = file->next)
        file->alive = stat(file->path, &status) == 0 && status.st_ino == file->inode;
    mark_open_files();
    mark_mapped_files();
    off_t used = 0;
    for (struct file **link = &files, *file; (file = *link);) {
        if (file->alive) {
            used += file->size;
            link = &file->next;
        } else {
            *link = file->next;
            free(file);
        }
    }
    return used;
}

/* The simulated driver keeps device memory in memfd files, and that is not the host's. */
static bool from_model(void *caller) {
    Dl_info info;
    return dladdr(caller, &info) && info.dli_fname && strstr(info.dli_fname, "-model.so");
}

/* The size, up to `wanted`, that the file has room for. Unless `partly`, it takes all of that room or none.
 */
static off_t grant(int fd, off_t wanted, bool partly, void *caller) {
    long long limit;
    struct stat status;
    char link[32], path[sizeof files->path] = "";
    if (!host_setting("SYMM_SIM_SHARED_MEMORY", &limit) || fstat(fd, &status))
        return wanted;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 ||
        (strncmp(path, "/dev/shm/", 9) && strncmp(path, "/memfd:", 7)) || from_model(caller))
        return wanted;

    pthread_mutex_lock(&lock);
    off_t room = limit - room_in_use();
    struct file *file = find(status.st_dev, status.st_ino);
    off_t most = status.st_size + (room > 0 ? room : 0);
    off_t granted = wanted < most ? wanted : most;
    if (!file && (file = calloc(1, sizeof *file))) {
        *file = (struct file){.device = status.st_dev, .inode = status.st_ino, .next = files};
        memcpy(file->path, path, sizeof path);
        files = file;
    }
    if (file && (partly || (granted == wanted && granted > status.st_size)))
        file->size += granted - status.st_size;
    pthread_mutex_unlock(&lock);
    return granted;
}

#define HAS_ROOM(fd, end) (grant(fd, end, false, __builtin_return_address(0)) == (end))

#define WRAP(suffix)                                                                                         \
    EXPORT int ftruncate##suffix(int fd, off_t length) {                                                     \
        return NEXT(ftruncate##suffix)(fd, grant(fd, length, true, __builtin_return_address(0)));            \
    }                                                                                                        \
    EXPORT int posix_fallocate##suffix(int fd, off_t offset, off_t length) {                                 \
        return HAS_ROOM(fd, offset + length) ? NEXT(posix_fallocate##suffix)(fd, offset, length) : ENOSPC;   \
    }                                                                                                        \
    EXPORT int fallocate##suffix(int fd, int mode, off_t offset, off_t length) {                             \
        if (mode & FALLOC_FL_PUNCH_HOLE || HAS_ROOM(fd, offset + length))                                    \
            return NEXT(fallocate##suffix)(fd, mode, offset, length);                                        \
        errno = ENOSPC;                                                                                      \
        return -1;                                                                                           \
    }

WRAP()
WRAP(64)
