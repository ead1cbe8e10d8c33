/* Fills a heap with small blocks from several threads, frees and refills a part, and reads at random.
   With READ_ONCE set, it reads each block once, in order. Usage: heap MIB THREADS */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MEAN_BLOCK = 528, MOST_THREADS = 16 };

static size_t blocks;

static uint64_t next(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

static uint64_t *new_block(uint64_t *state)
{
    uint64_t *block = calloc(2 + next(state) % 128, sizeof *block);
    /* Adding shows memory that was not zero. */
    block[1] += next(state);
    return block;
}

static void *work(void *argument)
{
    uint64_t *state = argument, sum = 0, **table = NULL;
    for (size_t index = 0; index < blocks; index++) {
        if ((index & (index - 1)) == 0)
            table = realloc(table, (2 * index + 1) * sizeof *table);
        table[index] = new_block(state);
    }
    for (size_t index = blocks / 2; index < blocks; index++)
        free(table[index]);
    for (size_t index = blocks / 2; index < blocks; index++)
        table[index] = new_block(state);
    if (getenv("READ_ONCE")) {
        for (size_t index = 0; index < blocks; index++)
            sum += table[index][1];
    } else {
        for (size_t step = 0; step < 8 * blocks; step++)
            sum += table[(next(state) + sum) % blocks][1];
    }
    *state = sum;
    return table;
}

int main(int argc, char **argv)
{
    int count = argc == 3 ? atoi(argv[2]) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    pthread_t threads[MOST_THREADS];
    /* A cache line each. */
    static uint64_t states[MOST_THREADS][8];
    blocks = ((size_t)atoi(argv[1]) << 20) / MEAN_BLOCK / count;
    for (int index = 1; index < count; index++) {
        states[index][0] = index;
        if (pthread_create(&threads[index], NULL, work, states[index]))
            return 1;
    }
    work(states[0]);
    for (int index = 0; index < count; index++) {
        if (index > 0)
            pthread_join(threads[index], NULL);
        printf("%lu\n", (unsigned long)states[index][0]);
    }
    return 0;
}
