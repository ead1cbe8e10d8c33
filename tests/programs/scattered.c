/* Loads and stores at random in 16 MiB. It changes no mapping, since other tools' traces cannot
   say that TLB entries were dropped. Build it with -nostdlib -static. */

static volatile long table[2 << 20];

void _start(void)
{
    unsigned long state = 1;
    for (int step = 0; step < 20000; step++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        table[state >> 43] = table[(state >> 20) & 0x1ffff];
    }
    __asm__ volatile("syscall" : : "a"(60), "D"(0));
}
