#include "client.h"

#include <sys/socket.h>
#include <sys/syscall.h>

enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 };

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static long must(const char *call, long result) {
    if (result < 0)
        FAIL("%s: %s", call, strerror(errno));
    return result;
}

/* The peer exports memory and tells us the descriptor's number. With `attach`, it sends the descriptor too.
 */
static void be_the_peer(int wire, bool attach) {
    uint64_t handle;
    int fd;
    start(0);
    check(create(&handle, DESCRIPTOR));
    MUST(cuMemExportToShareableHandle, 10020, &fd, handle, DESCRIPTOR, 0ul);
    union control control = {.header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){&fd, sizeof fd}, .msg_iovlen = 1};
    if (attach)
        message.msg_control = &control, message.msg_controllen = sizeof control;
    must("sendmsg", sendmsg(wire, &message, 0));
    must("read", read(wire, &fd, 1));
    exit(0);
}

static void share(bool attach) {
    int wires[2], fd;
    must("socketpair", socketpair(AF_UNIX, SOCK_SEQPACKET, 0, wires));
    pid_t peer = (pid_t)must("fork", fork());
    close(wires[peer ? 0 : 1]);
    if (!peer)
        be_the_peer(wires[0], attach);

    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){&fd, sizeof fd},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (!must("recvmsg", recvmsg(wires[1], &message, 0)))
        FAIL("the peer sent nothing");
    if (attach)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    else
        fd = (int)must("pidfd_getfd",
                       syscall(PIDFD_GETFD, must("pidfd_open", syscall(PIDFD_OPEN, peer, 0)), fd, 0));

    uint64_t handle, address;
    start(0);
    MUST(cuMemImportFromShareableHandle, 10020, &handle, (intptr_t)fd, DESCRIPTOR);
    check(map(&address, handle, 0));
    use(address);
}

void faulty(void) {
    share(false);
}

void right(void) {
    share(true);
}
