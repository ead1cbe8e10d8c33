// Faults on a known number of pages in each of several functions, each in its own 2 MiB region.
// With `wait` it starts a thread and a child, says so, and goes on after a byte of input.
// With `walk` it only strides over more pages than a TLB holds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, REGION = 2 << 20, REGIONS = 32 };
static char *const base = (char *)0x200000000000;
static int go[2];

#define TOUCHER(name, region, pages, rounds)                                  \
    __attribute__((noinline)) void name(void) {                               \
        for (long step = 0; step < (pages) * (rounds); step++)                \
            ((volatile char *)base)[(region) * REGION + step % (pages) * PAGE] = 1; \
    }

TOUCHER(in_main, 0, 500, 1)
TOUCHER(in_thread, 1, 400, 1)
TOUCHER(in_child, 2, 300, 1)
TOUCHER(_ZN5after4execEv, 3, 200, 1)
TOUCHER(hot, 8, 8192, 30)
TOUCHER(warm, 8, 8192, 10)

static void await(int file) {
    char byte;
    if (read(file, &byte, 1) != 1) exit(1);
}

static void *thread_main(void *unused) {
    await(go[0]);
    in_thread();
    return unused;
}

// mov byte [rdi], 1; add rdi, 4096; dec esi; jnz to the start; ret
static void in_generated_code(void) {
    static const char loop[] = "\xc6\x07\x01\x48\x81\xc7\x00\x10\x00\x00\xff\xce\x75\xf2\xc3";
    void *code = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    if (mprotect(code, PAGE, PROT_READ | PROT_EXEC)) exit(1);
    ((void (*)(char *, int))code)(base + 6 * REGION, 50);
    printf("%lx %zx compiled loop\n", (unsigned long)code, sizeof loop);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(base, REGIONS * REGION, PROT_READ | PROT_WRITE, flags, -1, 0) != base) return 1;
    madvise(base, REGIONS * REGION, MADV_NOHUGEPAGE);
    if (!strcmp(mode, "exec")) return _ZN5after4execEv(), 0;
    if (!strcmp(mode, "walk")) {
        hot();
        if (!fork()) return warm(), 0;
        return wait(0) < 0;
    }
    pthread_t thread;
    if (pipe(go)) return 1;
    if (!fork()) {
        await(go[0]);
        in_child();
        execl("/proc/self/exe", arguments[0], "exec", NULL);
        return 1;
    }
    pthread_create(&thread, 0, thread_main, 0);
    if (!strcmp(mode, "wait")) {
        if (write(1, "\n", 1) != 1) return 1;
        await(0);
    }
    if (write(go[1], "go", 2) != 2) return 1;
    in_main();
    for (int page = 0; page < 150; page++) {
        size_t (*volatile in_libc)(const char *) = strlen;
        in_libc(base + 4 * REGION + page * PAGE);
    }
    if (read(open("/dev/zero", O_RDONLY), base + 5 * REGION, 100 * PAGE) != 100 * PAGE) return 1;
    in_generated_code();
    pthread_join(thread, 0);
    return wait(0) < 0;
}
