/* known_server NAME PAGES: two processes that each touch 5,000 fresh pages as they start, PAGES for
   the one request to the abstract socket NAME, and 4,000 as they stop. */

#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { PAGE = 4096, AT_START = 5000, AT_STOP = 4000 };

static volatile char *fresh;

static void touch(int pages)
{
    for (; pages--; fresh += PAGE)
        for (int at = 0; at < 100; at++)
            fresh[at] = 1;
}

static void stop(int signal_number)
{
    (void)signal_number;
    touch(AT_STOP);
    exit(0);
}

static void tell(int file)
{
    if (write(file, "!", 1) != 1)
        abort();
}

static void await(int file)
{
    if (read(file, &(char){0}, 1) != 1)
        abort();
}

int main(int count, char **arguments)
{
    int pair[2];
    if (count != 3 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
        return 2;
    const int pages = atoi(arguments[2]), is_worker = !fork(), other = pair[is_worker];
    fresh = mmap(NULL, (size_t)(AT_START + pages + AT_STOP) * PAGE, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGTERM, stop);
    touch(AT_START);
    if (is_worker) {
        tell(other);
        await(other);
        touch(pages);
        tell(other);
    } else {
        await(other);
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        strncpy(address.sun_path + 1, arguments[1], sizeof address.sun_path - 2);
        const socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(arguments[1]);
        const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        if (bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1))
            return 1;
        const int client = accept(listener, NULL, NULL);
        touch(pages);
        tell(other);
        await(other);
        tell(client);
    }
    pause();
}
