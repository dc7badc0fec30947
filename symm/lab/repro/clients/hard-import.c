#include "client.h"

void faulty(void) {
    open_library(argument, RTLD_LOCAL);
}

void right(void) {
    SAY("tensor maps are %s", optional("cuTensorMapEncodeTiled", 12000) ? "on" : "off");
    start(0);
    use_plain_memory();
}
