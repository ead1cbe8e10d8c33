/* Prints, for each aligned 2 MiB region of a range, whether smaps shows its mapping as all huge (H),
   as not huge at all (a dot), or as mixed (a question mark). */

#include <stdint.h>
#include <stdio.h>
#include <string.h>

static void print_huge_regions(const void *from, size_t size)
{
    const uintptr_t region = 2 << 20;
    uintptr_t at = ((uintptr_t)from + region - 1) / region * region, last = (uintptr_t)from + size;
    unsigned long start = 0, end = 0, first, second, huge = 0;
    char line[1000], key[100];
    FILE *smaps = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, smaps)) {
        if (sscanf(line, "%lx-%lx ", &first, &second) == 2) {
            start = first, end = second, huge = 0;
        } else if (sscanf(line, "%99s %lu", key, &first) == 2) {
            huge += strstr(key, "PmdMapped") || strstr(key, "HugePages") || strstr(key, "Hugetlb") ? first << 10 : 0;
        } else if (!strncmp(line, "VmFlags", 7)) {
            for (; at < end && at + region <= last; at += region)
                putchar(!huge ? '.' : huge == end / region * region - (start + region - 1) / region * region ? 'H' : '?');
        }
    }
    putchar('\n');
    fclose(smaps);
}
