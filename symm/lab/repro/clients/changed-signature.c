#include "client.h"

/* The caller means the form with two arguments. What the third register then holds is chance, and so is the
 * damage. To be repeatable, this one holds the address of an unrelated variable. */
static void get_context(int (*function)(void *, void **, uint64_t *)) {
    Dl_info info;
    const char *symbol = dladdr(function, &info) && info.dli_sname ? info.dli_sname : "the function";
    void *context = NULL;
    uint64_t unrelated = 42;
    start(0);
    check(noted(symbol, function(NULL, &context, &unrelated)));
    if (unrelated != 42)
        FAIL("the look-up gave %s, which overwrote an unrelated variable through a third argument", symbol);
    SAY("the look-up gave %s, which wrote only its one output", symbol);
}

void faulty(void) {
    get_context(by_runtime_version("cuStreamGetCtx"));
}

void right(void) {
    get_context(required("cuStreamGetCtx", 9020));
}
