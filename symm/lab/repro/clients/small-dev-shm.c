#include "client.h"

#include <fcntl.h>

enum { MIB = 1 << 20, SEGMENTS = 4, SEGMENT = 20 * MIB };

/* It never has a name, so that nothing is left behind. */
static int new_file(void) {
    int fd = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
    if (fd < 0)
        FAIL("/dev/shm: %s", strerror(errno));
    return fd;
}

void faulty(void) {
    for (int i = 0; i < SEGMENTS; i++) {
        int error = posix_fallocate(new_file(), 0, SEGMENT);
        if (error)
            FAIL("posix_fallocate failed: %s", strerror(error));
    }
}

void right(void) {
    int fd = new_file(), size = SEGMENTS * SEGMENT;
    for (int error; (error = posix_fallocate(fd, 0, size)); size /= 2) {
        SAY("wanted %d MiB of /dev/shm: %s", size / MIB, strerror(error));
        if (error != ENOSPC || size <= MIB)
            exit(1);
    }
    SAY("reserved %d MiB", size / MIB);
}
