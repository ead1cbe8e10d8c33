/* Reads at random in a window of pages that moves on now and then. With an argument, the loop runs
 * from a copy in writable memory, as a JIT compiler's code does. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096
#define WINDOW_PAGES 1024
#define WINDOWS 16

extern const char __start_loop[], __stop_loop[];

/* One read in about 2,000 instructions. */
__attribute__((section("loop"), noinline)) static uint64_t visit(volatile char *window, uint64_t state)
{
    for (int step = 0; step < 4000000; step++) {
        state = state * 6364136223846793005u + 1;
        if (step % 256 == 0)
            (void)window[(state >> 40) % WINDOW_PAGES * PAGE];
    }
    return state;
}

int main(int count, char **arguments)
{
    (void)arguments;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *memory = mmap(NULL, WINDOWS * WINDOW_PAGES * PAGE, PROT_READ, flags, -1, 0);
    void *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    memcpy(copy, __start_loop, __stop_loop - __start_loop);
    uint64_t (*volatile run)(volatile char *, uint64_t) = count > 1 ? copy : (void *)visit;
    uint64_t state = 1;
    for (int round = 0; round < 100; round++)
        state = run(memory + round % WINDOWS * WINDOW_PAGES * PAGE, state);
    return !state;
}
