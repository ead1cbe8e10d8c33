/* Updates random words of a table, with some other instructions between them.
 *
 * spaced MIB FILLERS UPDATES  makes so many updates, for a trace.
 * spaced MIB FILLERS          prints the nanoseconds an update that 2M pages save. It takes turns
 *                             between two tables, which cancels most of a noisy machine's drift.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { HUGE_PAGE = 2 << 20, TURNS = 9, UPDATES = 1000000 };

static size_t size;
static uint64_t state = 1;

static uint64_t *table_with(int advice) {
    char *start = mmap(0, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) abort();
    start += -(uintptr_t)start % HUGE_PAGE;
    madvise(start, size, advice);
    return memset(start, 1, size);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define UPDATE(FILLERS)                                                          \
    for (long done = 0; fillers == FILLERS && done < updates; done++) {          \
        random = random * 6364136223846793005u + 1442695040888963407u;           \
        table[(__uint128_t)random * words >> 64] += random;                      \
        __asm__ volatile(".rept " #FILLERS "/4; add $1,%0; xor $3,%1; add $5,%2; sub $1,%3; .endr" \
                         : "+r"(a), "+r"(b), "+r"(c), "+r"(d));                  \
    }

/* Returns the nanoseconds of each. */
static double update(uint64_t *table, int fillers, long updates) {
    uint64_t random = state, words = size / 8, a = 0, b = 0, c = 0, d = 0;
    double start = now();
    UPDATE(0) UPDATE(16) UPDATE(48) UPDATE(128)
    state = random;
    return (now() - start) / updates;
}

int main(int argc, char **argv) {
    size = (size_t)atol(argv[1]) << 20;
    int fillers = atoi(argv[2]);
    if (argc > 3) return update(table_with(MADV_NORMAL), fillers, atol(argv[3])) < 0;
    uint64_t *tables[] = {table_with(MADV_NOHUGEPAGE), table_with(MADV_HUGEPAGE)};
    for (int turn = 0; turn < TURNS; turn++) {
        double each[2];
        for (int it = 0; it < 2; it++) {
            update(tables[it], fillers, UPDATES); /* The other table's entries are in the caches. */
            each[it] = update(tables[it], fillers, UPDATES);
        }
        printf("%f\n", each[0] - each[1]);
    }
}
