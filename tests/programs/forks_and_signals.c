/* Forks and takes signals while other threads are inside malloc and the mapping calls.
   A lock that is taken in the wrong order, or not released in a child, hangs it. */

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, FORKS = 150 };
static atomic_int finished;

static void map_and_unmap(int signal_number)
{
    char *map = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED || map[4096] != 0)
        _exit(3);
    map[4096] = 1 + signal_number;
    munmap(map, 8192);
}

static void *churn(void *seed)
{
    unsigned random = (size_t)seed;
    while (!finished) {
        char *volatile blocks[16];
        for (int index = 0; index < 16; index++) {
            size_t size = 1 + rand_r(&random) % 300000;
            blocks[index] = calloc(1, size);
            if (blocks[index][size - 1] != 0)
                _exit(4);
            blocks[index][size - 1] = 1;
        }
        for (int index = 0; index < 16; index++)
            free(blocks[index]);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = map_and_unmap, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (size_t index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, churn, (void *)index);
    for (int count = 0; count < FORKS; count++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            map_and_unmap(0);
            _exit(0);
        }
        if (waitpid(child, &status, 0) != child || status != 0)
            return 5;
    }
    finished = 1;
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    puts("done");
    return 0;
}
