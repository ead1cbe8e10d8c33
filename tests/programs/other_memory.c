/* Maps 64 MiB of one kind of memory, uses it in two processes, and prints from each one's own smaps
   which of its 2 MiB regions are on huge pages, as H or a dot.
   Usage: other_memory anonymous|zero|sysv|memfd|grown|opened
          other_memory posix|private|shared PATH
   The child is forked for anonymous memory. For the other kinds it execs, and maps them anew. */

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

enum { SIZE = 64 << 20, RW = PROT_READ | PROT_WRITE };

static int is(const char *kind, const char *name)
{
    return !strcmp(kind, name);
}

int main(int argc, char **argv)
{
    const char *kind = argc > 1 ? argv[1] : "", *inherited = getenv("HANDLE");
    int is_file = is(kind, "private") || is(kind, "shared"), handle = inherited ? atoi(inherited) : -1;
    int is_anonymous = is(kind, "anonymous") || is(kind, "zero") || is(kind, "opened");
    char *memory;
    if (is(kind, "sysv")) {
        handle = inherited ? handle : shmget(IPC_PRIVATE, SIZE, 0600);
        memory = shmat(handle, NULL, 0);
        shmctl(handle, IPC_RMID, NULL);
    } else if (is_file) {
        memory = mmap(NULL, SIZE, PROT_READ, is(kind, "shared") ? MAP_SHARED : MAP_PRIVATE, open(argv[2], O_RDONLY), 0);
    } else if (is(kind, "zero")) {
        memory = mmap(NULL, SIZE, RW, MAP_SHARED, open("/dev/zero", O_RDWR), 0);
    } else if (is_anonymous) {
        memory = mmap(NULL, SIZE, is(kind, "opened") ? PROT_NONE : RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (is(kind, "opened"))
            mprotect(memory, SIZE, RW);
    } else {
        if (!inherited)
            handle = is(kind, "posix") ? open(argv[2], O_RDWR | O_CREAT, 0600) : memfd_create("memory", 0);
        if (!is(kind, "grown") && ftruncate(handle, SIZE))
            return 1;
        memory = mmap(NULL, SIZE, RW, MAP_SHARED, handle, 0);
        if (is(kind, "grown") && ftruncate(handle, SIZE))
            return 1;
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
    return status != 0;
}
