/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The vector loop of encode.c, which includes it once for each width. `WIDE(name)` is that width's
   version of a name in lanes.h, and `TARGET` its instruction set. */

/* Takes a group of page-level words at a time, up to the first that is fresh, straddles two pages,
   is nothing or needs a probe. Leaves less than a group. */
TARGET static UShort *WIDE(append_in_groups)(UShort *out, const ULong **next, const ULong *end)
{
    typedef WIDE(Lanes) Lanes;
    enum { LANES = sizeof(Lanes) / sizeof(UInt), ALL = (1 << LANES) - 1 };
    const ULong *raw = *next;
    ULong words = 0, stores = 0, fetches = 0;
    while (end - raw >= LANES) {
        Lanes before = last_code + (Lanes){0}, probed = last_probe + (Lanes){0};
        UInt odd;
        do {
            Lanes low, tag;
            WIDE(load_halves)(raw, &low, &tag);
            Lanes slot = tag * GOLDEN >> (32 - SLOT_BITS) ^ low >> (32 - PLAIN_BITS);
            Lanes offset = low >> RAW_ADDRESS_SHIFT & ((1 << PAGE_BITS) - 1);
            Lanes codes = slot << KIND_BITS | (low & 3);
            UInt is_store = WIDE(have_bit)(low, 0), is_fetch = WIDE(have_bit)(low, 1);
            UInt straddles = WIDE(exceed)(offset + ((low & 0xffff) >> KIND_BITS), (1 << PAGE_BITS) - 1);
            UInt is_probe = WIDE(equal)(offset >> LINE_BITS, slot % LINES_IN_PAGE) & ~WIDE(equal)(slot, probed);
            odd = (ALL ^ WIDE(equal)(tag, WIDE(gather)(tags.low, slot))) | straddles | (is_probe & ~is_fetch);

            Lanes previous = WIDE(follow)(before, codes);
            UInt kept = ALL ^ WIDE(equal)(codes, previous);
            WIDE(store_packed)(out, codes, kept);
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
            before = codes;
            raw += LANES;
        } while (end - raw >= LANES);
        if (!odd)
            last_code = before[LANES - 1];
    }
    words_of_kind[KIND_LOAD] += words - stores - fetches;
    words_of_kind[KIND_STORE] += stores;
    *next = raw;
    return out;
}

#undef WIDE
#undef TARGET
