#include "client.h"

enum { STUB_LIBRARY = 34 };

static int init(void *library) {
    return ((int (*)(unsigned))exported(library, "cuInit"))(0);
}

/* Beside the driver, as a build does with -L and -lcuda. A search could find this computer's own. */
static void *open_by_link_name(void) {
    char *path = strdup(driver_path());
    *strrchr(path, '.') = '\0';
    return open_library(path, RTLD_LOCAL);
}

void faulty(void) {
    void *library = open_by_link_name();
    int result = init(library);
    if (result && !strcmp(argument, "format")) {
        const char *meaning = NULL;
        ((int (*)(int, const char **))exported(library, "cuGetErrorString"))(result, &meaning);
        SAY("cuInit returned %d; formatting that", result);
        FAIL("%s", strdup(meaning));
    }
    check(noted("cuInit", result));
}

void right(void) {
    int result = init(driver());
    if (result == STUB_LIBRARY) {
        SAY("no GPU: %s is the toolkit's stub (%d). Take its folder off the library path", driver_path(),
            result);
        return;
    }
    start(0);
    use_plain_memory();
}
