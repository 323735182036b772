/* Calls `vendor_open` in the stripped `libvendor.so` once. No arguments, and no totals. */
#include "workload.h"

long vendor_open(void);

int main(void) {
    CHECK(vendor_open());
    return 0;
}
