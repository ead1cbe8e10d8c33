/* Fills a static array, protects and discards across its ends, and prints the offsets in MiB, from
   the first aligned 2 MiB, of what is on huge pages: a first write there is the only fault. */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { HUGE = 2 << 20, SIZE = 64 << 20, PAGE = 4096 };

static char array[SIZE] __attribute__((aligned(PAGE)));
extern char __bss_start[];

static long faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

int main(void)
{
    char *base = __bss_start + -(uintptr_t)__bss_start % HUGE;
    for (char *page = base + HUGE; page + HUGE <= array + SIZE; page += HUGE) {
        long before = faults();
        memset(page, 1, HUGE);
        if (faults() - before < 10)
            printf("%ld\n", (long)(page - base) >> 20);
    }
    memset(array, 2, SIZE);
    if (mprotect(array, SIZE, PROT_READ) || mprotect(array, SIZE, PROT_READ | PROT_WRITE) ||
        madvise(array, SIZE, MADV_DONTNEED))
        return 1;
    return memchr(array, 2, SIZE) != NULL;
}
