/* Reads and writes a table at random with the widest vectors that it is built for.
   Usage: gathers MIB ROUNDS */

#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { LANES = 16, STEPS = 1 << 20 };

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    const uint32_t words = (uint32_t)atoi(arguments[1]) << 18;
    uint32_t *table = malloc(words * sizeof *table), places[LANES], sum = 0;
    for (uint32_t at = 0; at < words; at++)
        table[at] = at * 2654435761u;
    for (uint32_t lane = 0; lane < LANES; lane++)
        places[lane] = lane + 1;
    for (long step = atol(arguments[2]) * STEPS; step > 0; step--) {
        uint32_t found[LANES] = {0}, indices[LANES];
        for (int lane = 0; lane < LANES; lane++)
            indices[lane] = ((places[lane] = places[lane] * 1664525 + 1013904223) >> 4) & (words - 1);
#ifdef __AVX512F__
        const __m512i at = _mm512_loadu_si512(indices);
        const __m512i values = _mm512_mask_i32gather_epi32(_mm512_setzero_si512(), 0x5555, at, table, 4);
        _mm512_mask_i32scatter_epi32(table, 1, at, _mm512_add_epi32(values, at), 4);
        _mm512_storeu_si512(found, values);
#else
        for (int lane = 0; lane < LANES; lane += 2)
            found[lane] = table[indices[lane]];
        table[indices[0]] = found[0] + indices[0];
#endif
        for (int lane = 0; lane < LANES; lane++)
            sum += found[lane];
    }
    printf("%u\n", sum);
    return 0;
}
