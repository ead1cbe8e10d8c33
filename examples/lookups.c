/* Random lookups in a table, beside a larger log that is written once, in order. */

#include <stdio.h>
#include <stdlib.h>

enum { TABLE_WORDS = 4 << 20, LOG_WORDS = 8 << 20, LOOKUPS = 3 << 20 };

int main(void) {
    unsigned long *log = malloc(LOG_WORDS * sizeof *log);
    unsigned long *table = malloc(TABLE_WORDS * sizeof *table);
    if (!log || !table) {
        perror("lookups");
        return 1;
    }
    for (unsigned long i = 0; i < LOG_WORDS; i++)
        log[i] = i;
    for (unsigned long i = 0; i < TABLE_WORDS; i++)
        table[i] = i * 0x9e3779b97f4a7c15;

    /* Each lookup needs the one before, so the CPU cannot hide its misses. */
    unsigned long key = 1;
    for (unsigned long i = 0; i < LOOKUPS; i++)
        key = table[(key >> 32) % TABLE_WORDS] + i * 0xbf58476d1ce4e5b9;
    printf("%lu\n", log[key % LOG_WORDS]);
    return 0;
}
