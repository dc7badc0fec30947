#include "client.h"

void faulty(void) {
    start(0);
}

void right(void) {
    if (CALL(cuInit, 2000, 0)) {
        SAY("no GPU: %s", last_error());
        SAY("it came from %s. Put the host's own libcuda first on the library path", driver_path());
        return;
    }
    start(0);
    use_plain_memory();
}
