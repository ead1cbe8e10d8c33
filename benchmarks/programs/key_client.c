/* A client for memcached's text protocol, on loopback. It fails on any wrong answer.
   Usage: key_client PORT set KEYS | key_client PORT get KEYS BATCHES | key_client PORT count */

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { BATCH = 200, VALUE = 100 };

static FILE *in, *out;
static char line[512];

/* Returns how many lines of the answer begin with `word`. */
static long answer(const char *word, int prints)
{
    long found = 0;
    fflush(out);
    while (fgets(line, sizeof line, in)) {
        if (!strcmp(line, "END\r\n"))
            return found;
        if (!strncmp(line, word, strlen(word)) && ++found && prints)
            fputs(line + strlen(word), stdout);
    }
    exit(1);
}

int main(int count, char **arguments)
{
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    const struct sockaddr_in address = {
        AF_INET, htons(count > 2 ? atoi(arguments[1]) : 0), {htonl(INADDR_LOOPBACK)}, {0}};
    if (count < 3 || connect(server, (const struct sockaddr *)&address, sizeof address))
        return 2;
    static char buffer[1 << 16];
    in = fdopen(server, "r");
    setvbuf(out = fdopen(dup(server), "w"), buffer, _IOFBF, sizeof buffer);
    if (!strcmp(arguments[2], "count"))
        return fputs("stats\r\n", out), answer("STAT get_hits ", 1) != 1;
    const long keys = atol(arguments[3]);
    if (!strcmp(arguments[2], "set")) {
        for (long key = 0; key < keys; key++)
            fprintf(out, "set %ld 0 0 %d noreply\r\n%0*ld\r\n", key, VALUE, VALUE, key);
        return fputs("get 0\r\n", out), answer("VALUE", 0) != 1;
    }
    struct timeval now;
    gettimeofday(&now, NULL);
    uint64_t state = now.tv_usec;
    for (long batch = atol(arguments[4]); batch--;) {
        fputs("get", out);
        for (int at = 0; at < BATCH; at++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            fprintf(out, " %ld", (long)(state >> 33) % keys);
        }
        fputs("\r\n", out);
        if (answer("VALUE", 0) != BATCH)
            return 1;
    }
    return 0;
}
