/* A program with a small trace. `notices` causes every kind of notice, and `serve` waits. */

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20 };

static void *touch(void *memory) {
    for (int at = 0; at < 8 * PAGE; at += 448)
        ((volatile char *)memory)[at] += 1;
    return NULL;
}

static int cause_notices(void) {
    char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    if (memory == MAP_FAILED || pthread_create(&thread, NULL, touch, memory))
        return 1;
    pthread_join(thread, NULL);
    memory = mremap(memory, MIB, 4 * MIB, MREMAP_MAYMOVE);
    if (memory == MAP_FAILED || madvise(memory, 2 * PAGE, MADV_DONTNEED))
        return 1;
    pid_t child = fork();
    touch(memory);
    if (!child)
        _exit(0);
    wait(NULL);
    return mprotect(memory, PAGE, PROT_READ) || munmap(memory, 4 * MIB);
}

static void wake(int number) { (void)number; }

static int serve(void) {
    signal(SIGTERM, wake);
    pause();
    return 0;
}

int main(int count, char **arguments) {
    if (count > 1)
        return strcmp(arguments[1], "serve") ? cause_notices() : serve();
    volatile char *log = malloc(8 * MIB), *table = malloc(8 * MIB);
    for (int at = 0; at < 8 * MIB; at += PAGE)
        log[at] = table[at] = 1;
    int sum = 0;
    for (int round = 0; round < 3; round++)
        for (int at = 0; at < 8 * MIB; at += PAGE)
            sum += table[at];
    printf("%d\n", sum);
    return 0;
}
