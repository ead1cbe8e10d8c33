/* Loops that counting their instructions slows by very different amounts.
 * Usage: branchy calls|dispatch|objects|x87 MILLIONS */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define OBJECTS (1 << 23)
#define SMALL(name, step) \
    __attribute__((noipa)) static uint64_t name(uint64_t value) { return step; }

SMALL(add, value + 7)
SMALL(flip, value ^ 0x55)
SMALL(triple, value * 3)
SMALL(halve, value >> 1)

typedef uint64_t (*Step)(uint64_t);
static Step volatile steps[] = {add, flip, triple, halve};

static uint64_t next(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1;
    return *state >> 32;
}

/* Tiny functions of a library, called through its table: all predictable. */
static uint64_t calls(long count)
{
    uint64_t sum = 0;
    while (count--)
        sum += steps[0](count) + steps[1](count) + steps[2](count) + steps[3](count);
    return sum;
}

/* Natively too, most of these branches are mispredicted. */
static uint64_t dispatch(long count)
{
    uint64_t state = 1, sum = 0;
    while (count--)
        sum = steps[next(&state) % 4](sum);
    return sum;
}

/* Each branch waits for memory. */
static uint64_t objects(long count)
{
    uint64_t state = 1, sum = 0;
    Step *all = malloc(OBJECTS * sizeof *all);
    for (int at = 0; at < OBJECTS; at++)
        all[at] = steps[next(&state) % 4];
    while (count--)
        sum = all[(next(&state) + sum) % OBJECTS](sum);
    return sum;
}

/* Short blocks of integer code, with a long double now and then. */
static uint64_t x87(long count)
{
    volatile long double root = 2;
    uint64_t state = 1, sum = 0;
    while (count--) {
        uint64_t number = next(&state);
        if (count % 4096 == 0)
            root = (root + 2 / root) / 2;
        if (number == 1)
            sum = add(sum);
        if (number == 2)
            sum = flip(sum);
        if (number == 3)
            sum = halve(sum);
    }
    return sum;
}

int main(int count, char **arguments)
{
    const char *names[] = {"calls", "dispatch", "objects", "x87"};
    uint64_t (*loops[])(long) = {calls, dispatch, objects, x87};
    for (int at = 0; at < 4 && count == 3; at++)
        if (!strcmp(arguments[1], names[at]))
            return loops[at](atol(arguments[2]) * 1000000) == 1;
    return 2;
}
