/* Works on one static array, as Fortran programs do. Usage: statics MIB */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t table[(512 << 20) / 8];

int main(int argc, char **argv)
{
    size_t count = argc == 2 ? ((size_t)atoi(argv[1]) << 20) / 8 : 0;
    if (count == 0 || count > sizeof table / 8)
        return 2;
    uint64_t state = 1;
    for (size_t index = 0; index < count; index++)
        table[index] += index;
    for (size_t step = 0; step < count / 8; step++)
        state = state * 6364136223846793005u + (table[(state >> 20) % count] ^= state);
    printf("%lu\n", (unsigned long)state);
    return 0;
}
