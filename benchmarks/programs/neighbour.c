/* A noisy neighbour: one thread a core, each of which thrashes memory and rests in random spells
 * of 0.1 to 2 seconds. It ends when its standard input closes. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 32 << 20 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *disturb(void *seed) {
    unsigned spells = (uintptr_t)seed;
    uint64_t state = spells;
    volatile uint64_t *table = calloc(WORDS, sizeof *table);
    while (table) {
        double end = now() + 0.1 + rand_r(&spells) % 1900 / 1000.0;
        while (now() < end) {
            for (int step = 0; step < 10000; step++) {
                state = state * 6364136223846793005u + 1442695040888963407u;
                table[(state >> 33) % WORDS] += state;
            }
        }
        usleep(100000 + rand_r(&spells) % 1900 * 1000);
    }
    return NULL;
}

int main(void) {
    for (long core = 0; core < sysconf(_SC_NPROCESSORS_ONLN); core++) {
        pthread_t thread;
        pthread_create(&thread, NULL, disturb, (void *)(uintptr_t)(getpid() + 7919 * core));
    }
    char byte;
    while (read(0, &byte, 1) > 0) {
    }
}
