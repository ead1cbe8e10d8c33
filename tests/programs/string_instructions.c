/* Every repeated string instruction that Valgrind 3.19 knows, and jumps that look like one.
   It needs no libc, so that a CPU and Valgrind run the very same instructions. */

__asm__(".globl _start\n"
        ".macro fresh count\n"
        "   mov $source, %esi; mov $target, %edi; mov \\count, %ecx\n"
        ".endm\n"
        "_start:\n"
        /* Counts that are known only when it runs: 3, 2, 1 and 0. */
        "   mov $3, %ebx\n"
        "1: .irp size, b, w, l, q\n"
        "   fresh %ebx; rep movs\\size\n"
        "   fresh %ebx; rep stos\\size\n"
        "   fresh %ebx; repe cmps\\size\n"
        "   fresh %ebx; repe scas\\size\n"
        "   fresh %ebx; repne scas\\size\n"
        "   .endr\n"
        "   fresh %ebx; addr32 rep movsb\n"
        "   fresh %ebx; .byte 0xf3, 0x66, 0xa5\n" /* rep movsw, with its prefixes turned round */
        "   dec %ebx; jns 1b\n"
        /* Counts that Valgrind can fold, and long ones that it unrolls. */
        "   fresh $0; rep stosb\n"
        "   fresh $1; rep stosb\n"
        "   fresh $1001; rep movsb\n"
        "   fresh $1001; repe cmpsb\n"
        "   movb $1, target + 500; fresh $1001; repe cmpsb\n"
        "   mov $1, %eax; fresh $1001; repne scasb\n"
        "   std; fresh $9; add $9, %edi; rep stosb; cld\n"
        /* These are no repeats. */
        "   fresh $7; movsb; stosq; lodsb; scasb; pause\n"
        "2: loop 2b\n"
        "   fresh $7; 3: dec %ecx; jnz 3b\n"
        "   call 4f; lock incl target; xchg %eax, target; lock cmpxchg %ebx, target\n"
        "   mov $60, %eax; xor %edi, %edi; syscall\n"
        "4: rep ret\n"
        ".lcomm source, 4096\n"
        ".lcomm target, 4096\n");
