#include "client.h"

static void write_word(int (*write_value)(void *, uint64_t, uint32_t, unsigned)) {
    uint64_t address;
    uint32_t word = 0;
    start(0);
    MUST(cuMemAlloc, 3020, &address, sizeof word);
    check(noted("cuStreamWriteValue32", write_value(NULL, address, 42, 0)));
    MUST(cuMemcpyDtoH, 3020, &word, address, sizeof word);
    if (word != 42)
        FAIL("the stream wrote %u", word);
    SAY("the stream wrote %u", word);
}

void faulty(void) {
    write_word(exported(driver(), "cuStreamWriteValue32"));
}

void right(void) {
    write_word(required("cuStreamWriteValue32", 11070));
}
