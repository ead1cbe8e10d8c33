/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Turns raw words into codes, and drops the repeats, which cannot change a TLB. */

#include "encode.h"

#include <immintrin.h>

#include "filter.h"
#include "pub_tool_libcbase.h"

#define INLINE static inline __attribute__((always_inline))
enum { LINES_IN_PAGE = 1 << (PAGE_BITS - LINE_BITS), NO_CODE = 0xffff, LANES = 8 };
/* A slot is a hash of the granule's upper bits, with these low ones mixed in. */
enum { PLAIN_BITS = 4 };
#define GOLDEN 0x9e3779b1U

UInt granule_bits = PAGE_BITS;

/* Each slot's granule without its low bits, which the slot implies; all ones if empty. A page's
   tag fits in the low half. */
static struct {
    UInt low[SLOTS], high[SLOTS];
} tags;
static UInt last_code = NO_CODE, last_probe = NO_CODE;
static ULong words_of_kind[1 << KIND_BITS];

static Bool has_avx2;
/* For each set of lanes, the shuffle that moves their 16-bit codes to the front. */
static UShort packings[1 << LANES][LANES] __attribute__((aligned(16)));

void encode_start(Bool with_avx2)
{
    has_avx2 = with_avx2;
    for (UInt lanes = 0; lanes < 1 << LANES; lanes++)
        for (UInt lane = 0, kept = 0; lane < LANES; lane++)
            if (lanes >> lane & 1)
                packings[lanes][kept++] = 0x0100 + 0x0202 * lane;
    encode_forget_slots();
}

void encode_forget_last(void)
{
    last_code = NO_CODE;
}

void encode_forget_slots(void)
{
    VG_(memset)(&tags, 0xff, sizeof tags);
}

INLINE UInt slot_of(ULong granule)
{
    return (UInt)(granule >> PLAIN_BITS) * GOLDEN >> (32 - SLOT_BITS) ^ granule % (1 << PLAIN_BITS);
}

/* Handles any word, and returns where the next code goes. */
INLINE UShort *append(UShort *out, ULong word, UInt bits)
{
    ULong address = word >> RAW_ADDRESS_SHIFT, extent = (UShort)word >> KIND_BITS, kind = word & 3;
    if (UNLIKELY(word == RAW_NOTHING))
        return out;
    words_of_kind[kind]++;
    for (ULong last_byte = address + extent; address <= last_byte; address = ((address >> bits) + 1) << bits) {
        ULong granule = address >> bits, tag = granule >> PLAIN_BITS;
        UInt slot = slot_of(granule), code = slot << KIND_BITS | kind;
        if (tags.low[slot] != (UInt)tag || (bits != PAGE_BITS && tags.high[slot] != tag >> 32)) {
            tags.low[slot] = tag;
            if (bits != PAGE_BITS)
                tags.high[slot] = tag >> 32;
            last_probe = last_probe == slot ? NO_CODE : last_probe;
            block->fresh[block->fresh_count++] = granule;
            *out++ = SLOTS << KIND_BITS | kind;
        } else {
            *out = code;
            out += code != last_code;
        }
        last_code = code;
        /* One line in each page, chosen by the hash, stands for all 64 in the cache model. */
        if (bits == PAGE_BITS && (address >> LINE_BITS) % LINES_IN_PAGE == slot % LINES_IN_PAGE &&
            kind != KIND_FETCH) {
            *out = slot << KIND_BITS | KIND_PROBE;
            out += slot != last_probe;
            last_probe = slot;
        }
    }
    return out;
}

typedef UInt Lanes __attribute__((vector_size(4 * LANES)));

/* Takes eight page-level words at a time, up to the first that is fresh, straddles two pages, is
   nothing or needs a probe. Leaves fewer than eight. */
__attribute__((target("avx2"))) static UShort *append_in_groups(UShort *out, const ULong **next,
                                                                      const ULong *end)
{
    const ULong *raw = *next;
    ULong words = 0, stores = 0, fetches = 0;
    while (end - raw >= LANES) {
        Lanes before = last_code + (Lanes){0}, probed = last_probe + (Lanes){0};
        UInt odd;
        do {
            /* Loaded crosswise, so that each shuffle below leaves the words in order. */
            __m256 first = _mm256_loadu2_m128((const float *)(raw + 4), (const float *)raw);
            __m256 second = _mm256_loadu2_m128((const float *)(raw + 6), (const float *)(raw + 2));
            Lanes low = (Lanes)_mm256_shuffle_ps(first, second, 0x88);
            Lanes tag = (Lanes)_mm256_shuffle_ps(first, second, 0xdd);
            Lanes slot = tag * GOLDEN >> (32 - SLOT_BITS) ^ low >> (32 - PLAIN_BITS);
            Lanes offset = low >> RAW_ADDRESS_SHIFT & ((1 << PAGE_BITS) - 1);
            Lanes is_known = tag == (Lanes)_mm256_i32gather_epi32((const int *)tags.low, (__m256i)slot, 4);
            Lanes is_within = (offset + ((low & 0xffff) >> KIND_BITS)) >> PAGE_BITS == 0;
            Lanes is_probe = (offset >> LINE_BITS == slot % LINES_IN_PAGE) & ~(slot == probed);
            UInt is_store = _mm256_movemask_ps((__m256)(low << 31));
            UInt is_fetch = _mm256_movemask_ps((__m256)(low << 30));
            odd = 0xff ^ _mm256_movemask_ps((__m256)(is_known & is_within & ~(is_probe & ~(low << 30))));

            Lanes codes = slot << KIND_BITS | (low & 3);
            Lanes turned = (Lanes)_mm256_permutevar8x32_epi32((__m256i)codes, (__m256i)(Lanes){7, 0, 1, 2, 3, 4, 5, 6});
            Lanes previous = (Lanes)_mm256_blend_epi32((__m256i)turned, (__m256i)before, 1);
            UInt kept = 0xff ^ _mm256_movemask_ps((__m256)(codes == previous));
            __m128i narrow = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)codes),
                                              _mm256_extracti128_si256((__m256i)codes, 1));
            _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(narrow, *(const __m128i *)packings[kept]));
            if (UNLIKELY(odd)) {
                UInt plain = __builtin_ctz(odd), plain_lanes = (1 << plain) - 1;
                last_code = previous[plain];
                out += __builtin_popcount(kept & plain_lanes);
                stores += __builtin_popcount(is_store & plain_lanes);
                fetches += __builtin_popcount(is_fetch & plain_lanes);
                words += plain;
                out = append(out, raw[plain], PAGE_BITS);
                raw += plain + 1;
                break;
            }
            out += __builtin_popcount(kept);
            stores += __builtin_popcount(is_store);
            fetches += __builtin_popcount(is_fetch);
            words += LANES;
            before = turned;
            raw += LANES;
        } while (end - raw >= LANES);
        if (!odd)
            last_code = before[0];
    }
    words_of_kind[KIND_LOAD] += words - stores - fetches;
    words_of_kind[KIND_STORE] += stores;
    *next = raw;
    return out;
}

void encode(const ULong *raw, const ULong *end, AccessCounts *counts)
{
    UShort *out = block->codes + block->code_count;
    words_of_kind[KIND_LOAD] = words_of_kind[KIND_STORE] = 0;
    if (granule_bits == PAGE_BITS && has_avx2)
        out = append_in_groups(out, &raw, end);
    for (; raw < end; raw++)
        out = granule_bits == PAGE_BITS ? append(out, *raw, PAGE_BITS) : append(out, *raw, LINE_BITS);
    block->code_count = out - block->codes;
    counts->loads += words_of_kind[KIND_LOAD];
    counts->stores += words_of_kind[KIND_STORE];
}
