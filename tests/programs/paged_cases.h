/* For programs that run one of their cases under the pager: PROGRAM CASE [NUMBER] */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, BLOCK = 16 * PAGE, MIB = 1 << 20, OPEN = PROT_READ | PROT_WRITE };
enum { PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, MARK = 0x41 };

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static char *program;
static long number;

/* It starts at a huge page's boundary. */
static inline char *map(long len)
{
    char *start = mmap(NULL, len + 2 * MIB, OPEN, PRIVATE, -1, 0);
    REQUIRE(start != MAP_FAILED);
    return start + (-(long)start & (2 * MIB - 1));
}

static inline char *fill(long len, int byte) { return memset(map(len), byte, len); }

static inline int holds(const char *start, long len, char byte) { return *start == byte && !memcmp(start, start + 1, len - 1); }

/* A sweep evicts its own pages first, so this one is repeated. */
static inline void evict_all(void)
{
    volatile char *other = map(32 * MIB);
    for (int round = 0; round < 2; round++)
        for (long at = 0; at < 32 * MIB; at += PAGE)
            other[at] = 0x77;
}

static inline pthread_t start(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, work, argument));
    return thread;
}

/* A system call that no library can see. */
static inline long bare(long call, long first, long second, long third, long fourth)
{
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(call)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return call < 0 ? errno = -call, -1 : call;
}

static inline int is_resident(char *page)
{
    unsigned char state;
    return !mincore(page, PAGE, &state) && state & 1;
}

struct named_case {
    const char *name;
    void (*run)(void);
};

static inline int run_case(int argc, char **argv, const struct named_case *cases)
{
    program = argv[0], number = argc > 2 ? atol(argv[2]) : 0;
    alarm(60);
    for (; argc > 1 && cases->name; cases++)
        if (!strcmp(argv[1], cases->name))
            return cases->run(), puts("intact") < 0;
    return 2;
}

#define CASE(name) {#name, name}
#define MAIN(...) \
    int main(int argc, char **argv) { return run_case(argc, argv, (struct named_case[]){__VA_ARGS__, {0}}); }
