/* Follows a chain of random places through a mapped file, as a lookup in an index does. */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int file = argc == 3 ? open(argv[1], O_RDONLY) : -1;
    size_t size = lseek(file, 0, SEEK_END);
    const unsigned long *words = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (words == MAP_FAILED)
        return 1;
    unsigned long at = 0;
    for (long step = atol(argv[2]); step > 0; step--)
        at = words[(at + step) % (size / sizeof *words)];
    printf("%lx\n", at);
}
