/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The same few operations on 8 lanes with AVX2 and on 16 with AVX-512. Tests give a bit a lane. */

#ifndef PAGELAB_LANES_H
#define PAGELAB_LANES_H

#include <cpuid.h>
#include <immintrin.h>

#include "pub_tool_basics.h"

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f")))
#define INLINE static inline __attribute__((always_inline))

typedef UInt Lanes8 __attribute__((vector_size(32)));
typedef UInt Lanes16 __attribute__((vector_size(64)));

/* For each set of 8 lanes, the shuffle that moves their 16-bit values to the front. */
static UShort packings[256][8] __attribute__((aligned(16)));

static void prepare_lanes(void)
{
    for (UInt lanes = 0; lanes < 256; lanes++)
        for (UInt lane = 0, kept = 0; lane < 8; lane++)
            if (lanes >> lane & 1)
                packings[lanes][kept++] = 0x0100 + 0x0202 * lane;
}

/* VBMI2 is not used, but the CPUs that lack it slow their clock for wide vectors. */
static UInt most_lanes(void)
{
    enum { SAVES_256_BITS = 0x06, SAVES_512_BITS = 0xe6 };
    UInt a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return 1;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (b & bit_AVX512F && c & bit_AVX512VBMI2 && (saved & SAVES_512_BITS) == SAVES_512_BITS)
        return 16;
    return b & bit_AVX2 && (saved & SAVES_256_BITS) == SAVES_256_BITS ? 8 : 1;
}

AVX2 INLINE void load_halves8(const ULong *words, Lanes8 *low, Lanes8 *high)
{
    /* Loaded crosswise, so that each shuffle leaves the words in order. */
    __m256 first = _mm256_loadu2_m128((const float *)(words + 4), (const float *)words);
    __m256 second = _mm256_loadu2_m128((const float *)(words + 6), (const float *)(words + 2));
    *low = (Lanes8)_mm256_shuffle_ps(first, second, 0x88);
    *high = (Lanes8)_mm256_shuffle_ps(first, second, 0xdd);
}

AVX512 INLINE void load_halves16(const ULong *words, Lanes16 *low, Lanes16 *high)
{
    const Lanes16 even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    __m512i first = _mm512_loadu_si512(words), second = _mm512_loadu_si512(words + 8);
    *low = (Lanes16)_mm512_permutex2var_epi32(first, (__m512i)even, second);
    *high = (Lanes16)_mm512_permutex2var_epi32(first, (__m512i)(even + 1), second);
}

AVX2 INLINE UInt equal8(Lanes8 a, Lanes8 b)
{
    return _mm256_movemask_ps((__m256)(a == b));
}

AVX512 INLINE UInt equal16(Lanes16 a, Lanes16 b)
{
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}

AVX2 INLINE UInt exceed8(Lanes8 values, Int most)
{
    return _mm256_movemask_ps((__m256)_mm256_cmpgt_epi32((__m256i)values, _mm256_set1_epi32(most)));
}

AVX512 INLINE UInt exceed16(Lanes16 values, Int most)
{
    return _mm512_cmpgt_epi32_mask((__m512i)values, _mm512_set1_epi32(most));
}

AVX2 INLINE UInt have_bit8(Lanes8 values, UInt bit)
{
    return _mm256_movemask_ps((__m256)(values << (31 - bit)));
}

AVX512 INLINE UInt have_bit16(Lanes16 values, UInt bit)
{
    return _mm512_test_epi32_mask((__m512i)values, _mm512_set1_epi32(1 << bit));
}

AVX2 INLINE Lanes8 gather8(const UInt *table, Lanes8 indexes)
{
    return (Lanes8)_mm256_i32gather_epi32((const int *)table, (__m256i)indexes, 4);
}

AVX512 INLINE Lanes16 gather16(const UInt *table, Lanes16 indexes)
{
    return (Lanes16)_mm512_i32gather_epi32((__m512i)indexes, table, 4);
}

/* The last lane of `before`, then all but the last of `values`. */
AVX2 INLINE Lanes8 follow8(Lanes8 before, Lanes8 values)
{
    __m256i mixed = _mm256_blend_epi32((__m256i)values, (__m256i)before, 0x80);
    return (Lanes8)_mm256_permutevar8x32_epi32(mixed, (__m256i)(Lanes8){7, 0, 1, 2, 3, 4, 5, 6});
}

AVX512 INLINE Lanes16 follow16(Lanes16 before, Lanes16 values)
{
    return (Lanes16)_mm512_alignr_epi32((__m512i)values, (__m512i)before, 15);
}

/* Writes the `kept` lanes as 16 bits each, and anything after them up to a whole group. */
AVX2 INLINE void store_packed8(UShort *out, Lanes8 values, UInt kept)
{
    __m128i narrow =
        _mm_packus_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(narrow, *(const __m128i *)packings[kept]));
}

AVX512 INLINE void store_packed16(UShort *out, Lanes16 values, UInt kept)
{
    __m512i packed = _mm512_mask_compress_epi32((__m512i)values, kept, (__m512i)values);
    _mm256_storeu_si256((__m256i *)out, _mm512_cvtepi32_epi16(packed));
}

#endif
