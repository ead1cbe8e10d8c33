/* Touches memory from brk and from mmap, then prints where both lie and its own smaps.
   Usage: own_smaps BRK_MIB MMAP_MIB [SMALL_MAPPINGS] */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static char text[1 << 20];

static void touch(char *start, size_t size)
{
    for (size_t offset = 0; offset < size; offset += 4096)
        start[offset] = 1;
}

int main(int argc, char **argv)
{
    size_t brk_size = strtoul(argv[1], NULL, 0) << 20, mmap_size = strtoul(argv[2], NULL, 0) << 20;
    size_t pieces = argc > 3 ? strtoul(argv[3], NULL, 0) : 1;
    char *heap = sbrk(brk_size), *first = NULL;
    touch(heap, brk_size);
    for (size_t piece = 0; piece < pieces; piece++) {
        size_t size = mmap_size / pieces;
        char *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        /* The layout must win over the program's own wishes, either way. */
        if (map == MAP_FAILED || madvise(map, size, piece % 2 ? MADV_NOHUGEPAGE : MADV_HUGEPAGE))
            return 1;
        touch(map, size);
        first = first ? first : map;
    }
    int self = open("/proc/self/exe", O_RDONLY), smaps = open("/proc/self/smaps", O_RDONLY);
    void *file = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, self, 0);

    /* No stdio: its buffer would come from the heap under test. */
    ssize_t length = snprintf(text, sizeof text, "%p %p %p\n", (void *)heap, (void *)first, file), more;
    while ((more = read(smaps, text + length, sizeof text - length)) > 0)
        length += more;
    return write(1, text, length) != length;
}
