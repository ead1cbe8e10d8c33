/* Maps shared memory into huge pages while another thread counts in those same pages. */

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { PAGES = 50, HUGE = 2 << 20, RW = PROT_READ | PROT_WRITE };

static char *memory;
static atomic_int current;
static atomic_long total;

static void *count(void *unused)
{
    for (int page; (page = current) < PAGES; total++)
        ++*(volatile long *)(memory + (long)page * HUGE);
    return unused;
}

int main(void)
{
    pthread_t thread;
    memory = mmap(NULL, (PAGES + 1L) * HUGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory += -(uintptr_t)memory % HUGE;
    pthread_create(&thread, NULL, count, NULL);
    int mapped = 0;
    for (; current < PAGES; current++) {
        char *page = memory + (long)current * HUGE;
        while (*(volatile long *)page == 0)
            ;
        mapped += mmap(page + HUGE / 2, 4096, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    pthread_join(thread, NULL);
    for (long page = 0; page < PAGES; page++)
        total -= *(long *)(memory + page * HUGE);
    printf("%d mapped, %ld writes lost\n", mapped, (long)total);
    return 0;
}
