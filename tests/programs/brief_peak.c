// Touches ARGV[1] MiB as its last deed, and with a second argument frees them and lingers.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments) {
    size_t size = (size_t)atoi(arguments[1]) << 20;
    volatile char *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_HUGEPAGE);
    for (size_t at = 0; at < size; at += 4096) memory[at] = 1;
    if (count > 2) {
        munmap((void *)memory, size);
        usleep(20000);
    }
    return 0;
}
