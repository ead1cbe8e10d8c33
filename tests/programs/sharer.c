/* Works on 48 MiB of heap, after one deed that copies of it may or may not share.
   Usage: sharer DEED [MILLIONS_OF_STEPS] */

#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { WORDS = 6 << 20 };

static const char *deed;

static int is(const char *name)
{
    return !strcmp(deed, name);
}

static int do_deed(void)
{
    char name[] = "scratch-XXXXXX";
    struct timespec now;
    struct sockaddr_un address = {AF_UNIX, ""};
    if (is("child") && !fork())
        _exit(creat("result", 0600) < 0);
    wait(NULL);
    for (int reads = 0; is("clock") && reads < 10000; reads++)
        clock_gettime(CLOCK_MONOTONIC, &now);
    return (is("write") && creat("result", 0600) < 0)
        || (is("null") && open("/dev/null", O_WRONLY) < 0)
        || (is("temporary") && (mkstemp(name) < 0 || creat(name, 0600) < 0 || unlink(name)))
        || (is("folder") && (!mkdtemp(name) || chdir(name) || creat("part", 0600) < 0
                             || unlink("part") || chdir("..") || rmdir(name)))
        || (is("kept") && open("result", O_CREAT | O_EXCL | O_WRONLY, 0600) < 0)
        || (is("dated") && (mkdir("result", 0777) || rmdir("result")))
        || (is("rename") && (mkstemp(name) < 0 || rename(name, "result")))
        || (is("exclusive") && open("lock", O_CREAT | O_EXCL | O_WRONLY, 0600) < 0)
        || (is("lock") && flock(open(".", O_RDONLY), LOCK_EX))
        || (is("fifo") && open("fifo", O_RDONLY | O_NONBLOCK) < 0)
        || (is("network") && socket(AF_INET, SOCK_STREAM, 0) < 0)
        || (is("bind") && bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, 2))
        || (is("sleep") && usleep(1000))
        || (is("poll") && poll(NULL, 0, 1));
}

int main(int count, char **arguments)
{
    deed = arguments[1];
    if (do_deed())
        return 3;
    uint64_t *table = calloc(WORDS, sizeof *table), state = 1;
    uint64_t steps = (count > 2 ? atol(arguments[2]) : 1) * 1000000;
    /* This way of reading the clock makes no system call. */
    uint64_t end = __rdtsc() + 600000000;
    int is_timed = is("rdtsc");
    for (uint64_t step = 0; is_timed ? step % 4096 || __rdtsc() < end : step < steps; step++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        if (step % 65536 == 0 && is("deadline"))
            time(NULL);
        table[(state >> 33) % WORDS] += state;
    }
    printf("%d\n", table[0] == 1);
    return is("exclusive") && unlink("lock");
}
