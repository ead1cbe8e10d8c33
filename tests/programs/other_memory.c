/* Maps 16 MiB of one kind of memory, uses it in two processes, and prints for each a sum of what it
   read and, from its own smaps, which of the 2 MiB regions are on huge pages.
   Usage: other_memory anonymous|zero|opened|sysv|memfd|grown|allocated
          other_memory posix|extended|private|shared PATH
          other_memory segment NUMBER
   The child is forked for anonymous memory. For the other kinds it execs, and maps them anew.
   With HOLD set, the parent prints a line before it maps, and each time waits for a line.
   With ALIGNED set, it asks for an address at which huge pages show even without pagelab. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "huge_regions.h"

enum { SIZE = 16 << 20, RW = PROT_READ | PROT_WRITE };

static const char *kind;

static int is(const char *name)
{
    return !strcmp(kind, name);
}

static char *map_object(int handle)
{
    if (is("allocated") ? posix_fallocate(handle, 0, SIZE) : !is("grown") && ftruncate(handle, SIZE))
        return MAP_FAILED;
    char *memory = mmap(NULL, is("extended") ? SIZE / 2 : SIZE, RW, MAP_SHARED, handle, 0);
    if (is("grown") && ftruncate(handle, SIZE))
        return MAP_FAILED;
    return is("extended") ? mremap(memory, SIZE / 2, SIZE, MREMAP_MAYMOVE) : memory;
}

int main(int argc, char **argv)
{
    const char *inherited = getenv("HANDLE");
    kind = argc > 1 ? argv[1] : "";
    int is_file = is("private") || is("shared"), handle = inherited ? atoi(inherited) : -1;
    int is_anonymous = is("anonymous") || is("zero") || is("opened"), holds = getenv("HOLD") && !inherited;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (holds)
        puts("ready"), getchar();
    char *memory, *place = getenv("ALIGNED") ? (char *)(96L << 40) : NULL;
    if (is("segment")) {
        memory = shmat(atoi(argv[2]), place, 0);
    } else if (is("sysv")) {
        handle = inherited ? handle : shmget(IPC_PRIVATE, SIZE, 0600);
        memory = shmat(handle, NULL, 0);
        shmctl(handle, IPC_RMID, NULL);
    } else if (is_file) {
        memory = mmap(place, SIZE, PROT_READ, is("shared") ? MAP_SHARED : MAP_PRIVATE, open(argv[2], O_RDONLY), 0);
    } else if (is("zero")) {
        memory = mmap(NULL, SIZE, RW, MAP_SHARED, open("/dev/zero", O_RDWR), 0);
    } else if (is_anonymous) {
        memory = mmap(NULL, SIZE, is("opened") ? PROT_NONE : RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (is("opened"))
            mprotect(memory, SIZE, RW);
    } else {
        if (!inherited)
            handle = argc > 2 ? open(argv[2], O_RDWR | O_CREAT, 0600) : memfd_create("memory", 0);
        memory = map_object(handle);
    }
    if (memory == MAP_FAILED)
        return 1;
    for (size_t at = 0; at < SIZE && !inherited && !is_file; at += 4096)
        memory[at] = at / 4096 % 101;
    int status = 0;
    if (!inherited && fork()) {
        wait(&status);
    } else if (!inherited && !is_anonymous) {
        char number[20];
        sprintf(number, "%d", handle);
        setenv("HANDLE", number, 1);
        execv(argv[0], argv);
    }
    unsigned sum = 0;
    for (size_t at = 0; at < SIZE; at += 4096)
        sum = sum * 31 + memory[at];
    printf("%u ", sum);
    print_huge_regions(memory, SIZE);
    if (holds)
        getchar();
    return status != 0;
}
