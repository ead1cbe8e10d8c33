/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Drops the accesses that cannot change a TLB and sends the rest to the recorder. */

#include "stream.h"

#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

/* Valgrind's core moves a descriptor out of the program's reach, but no public header says so. */
extern Int VG_(safe_fd)(Int oldfd);

enum { KIND_BITS = 3, KIND_FETCH = 2, KIND_PROBE = 3, KIND_NOTICE = 7 };
enum { SEND_AT = 16384, NOTICE_WORDS = 5, MSG_NOSIGNAL = 0x4000 };
#define NO_GRANULE (~0ULL)

ULong raw_words[RAW_LIMIT + RAW_SLACK];
ULong *raw_cursor = raw_words;
UInt granule_bits = PAGE_BITS;

/* A drain adds at most two words for each raw word before it checks for room again. */
static ULong out_words[SEND_AT + 2 * (RAW_LIMIT + RAW_SLACK) + 2 * NOTICE_WORDS];
static ULong *out_cursor = out_words;
static Int channel = -1;

static struct Filter {
    ULong data;       /* the granule of the last load or store */
    ULong kinds_seen; /* a bit for each kind of access sent since `data` became that */
    ULong fetch;
    ULong probe;
} filter;

static ULong instructions, data_accesses, stores;

/* Tools have no socket functions, so these calls go straight to the kernel. */
static Long system_call(Long number, ULong a, ULong b, ULong c, ULong d)
{
    register ULong r10 __asm__("r10") = d;
    register ULong r8 __asm__("r8") = 0;
    register ULong r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static void give_up(const HChar *cause)
{
    VG_(fmsg)("%s\n", cause);
    VG_(exit)(125);
}

static void append_notice(Notice notice, ULong a, ULong b, ULong c, ULong d)
{
    const ULong words[NOTICE_WORDS] = {(ULong)notice << KIND_BITS | KIND_NOTICE, a, b, c, d};
    VG_(memcpy)(out_cursor, words, sizeof words);
    out_cursor += NOTICE_WORDS;
}

static void append_progress(void)
{
    append_notice(NOTICE_PROGRESS, instructions, data_accesses - stores, stores, 0);
    instructions = data_accesses = stores = 0;
}

static void send_words(void)
{
    const HChar *next = (const HChar *)out_words, *end = (const HChar *)out_cursor;
    while (next < end) {
        Long sent = system_call(__NR_sendto, channel, (ULong)next, end - next, MSG_NOSIGNAL);
        if (sent < 0 && sent != -VKI_EINTR)
            give_up("the recorder has stopped");
        next += sent > 0 ? sent : 0;
    }
    out_cursor = out_words;
}

/* One line in each page, chosen by a hash, stands for all 64 in the cache model. */
static inline Bool is_probe_line(ULong address)
{
    return ((address >> LINE_BITS) & 63) == ((address >> PAGE_BITS) * 0x9e3779b97f4a7c15ULL) >> 58;
}

/* Without branches: whether the next access stays on the same page is a coin toss. */
static inline ULong *append_data(struct Filter *state, ULong *out, ULong granule, ULong kind)
{
    ULong seen = state->kinds_seen & -(ULong)(granule == state->data);
    *out = granule << KIND_BITS | kind;
    state->data = granule;
    state->kinds_seen = seen | (kind + 1);
    return out + ((seen & (kind + 1)) == 0);
}

void stream_drain(void)
{
    /* Locals, so that the compiler need not fear that `out` aliases them. */
    struct Filter state = filter;
    const UInt bits = granule_bits;
    ULong *out = out_cursor, new_instructions = 0, new_accesses = 0, new_stores = 0;

    for (const ULong *raw = raw_words, *end = raw_cursor; raw < end; raw++) {
        ULong address = *raw >> RAW_ADDRESS_SHIFT, granule = address >> bits;
        ULong amount = (*raw >> RAW_AMOUNT_SHIFT) & RAW_AMOUNT_MAX, kind = *raw & 3;
        if (kind == RAW_FETCH) {
            new_instructions += amount;
            *out = granule << KIND_BITS | KIND_FETCH;
            out += granule != state.fetch;
            state.fetch = granule;
        } else if (LIKELY(kind != RAW_NOTHING)) {
            new_accesses++;
            new_stores += kind;
            out = append_data(&state, out, granule, kind);
            while (UNLIKELY(granule != (address + amount - 1) >> bits)) {
                out = append_data(&state, out, ++granule, kind);
                if (out >= out_words + SEND_AT) {
                    out_cursor = out;
                    send_words();
                    out = out_cursor;
                }
            }
            if (UNLIKELY(is_probe_line(address)) && bits == PAGE_BITS) {
                *out = (address >> PAGE_BITS) << KIND_BITS | KIND_PROBE;
                out += address >> PAGE_BITS != state.probe;
                state.probe = address >> PAGE_BITS;
            }
        }
    }
    filter = state;
    raw_cursor = raw_words;
    out_cursor = out;
    instructions += new_instructions;
    data_accesses += new_accesses;
    stores += new_stores;
    if (out_cursor >= out_words + SEND_AT) {
        append_progress();
        send_words();
    }
}

void stream_notice(Notice notice, ULong a, ULong b, ULong c, ULong d)
{
    stream_drain();
    append_notice(notice, a, b, c, d);
    /* After a mapping call or on another thread, a repeated page may well miss. */
    filter = (struct Filter){NO_GRANULE, 0, NO_GRANULE, NO_GRANULE};
}

void stream_end(void)
{
    stream_drain();
    append_progress();
    append_notice(NOTICE_END, 0, 0, 0, 0);
    send_words();
}

void stream_open(const HChar *socket_path)
{
    struct vki_sockaddr_un address = {.sun_family = VKI_AF_UNIX};
    VG_(strncpy)(address.sun_path, socket_path, sizeof address.sun_path - 1);
    if (channel >= 0)
        VG_(close)(channel);
    Long fresh = system_call(__NR_socket, VKI_AF_UNIX, VKI_SOCK_STREAM, 0, 0);
    if (fresh < 0 || system_call(__NR_connect, fresh, (ULong)&address, sizeof address, 0) < 0)
        give_up("cannot reach the recorder");
    channel = VG_(safe_fd)(fresh);

    /* What a forked child inherits here is its parent's to send. */
    raw_cursor = raw_words;
    out_cursor = out_words;
    instructions = data_accesses = stores = 0;
    stream_notice(NOTICE_START, VG_(getpid)(), VG_(getppid)(), 0, 0);
}
