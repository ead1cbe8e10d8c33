//! The look-up that turns ranks into codes, which without vectors is an eighth of a replay.

use crate::Code;

/// Sets each of `codes` to the entry of `table` that its rank names.
pub(crate) fn look_up(table: &[Code; 256], ranks: &[u8], codes: &mut [Code]) {
    let done = if is_x86_feature_detected!("avx512bw") {
        // SAFETY: the CPU has the instructions, as just checked.
        unsafe { look_up_groups(table, ranks, codes) }
    } else {
        0
    };
    let rest = codes[done..].iter_mut().zip(&ranks[done..]);
    rest.for_each(|(code, rank)| *code = table[usize::from(*rank)]);
}

/// Returns how many it has done.
#[target_feature(enable = "avx512bw")]
fn look_up_groups(table: &[Code; 256], ranks: &[u8], codes: &mut [Code]) -> usize {
    use std::arch::x86_64::{
        __m512i, _mm512_cvtepu8_epi16, _mm512_mask_blend_epi16 as blend,
        _mm512_permutex2var_epi16 as permute, _mm512_set1_epi16, _mm512_test_epi16_mask,
    };
    const GROUP: usize = 32;

    let table: [__m512i; 8] = bytemuck::cast(*table);
    let groups = codes.as_chunks_mut::<GROUP>().0.iter_mut().zip(ranks.as_chunks::<GROUP>().0);
    let done = groups.len() * GROUP;
    for (codes, ranks) in groups {
        let ranks = _mm512_cvtepu8_epi16(bytemuck::cast(*ranks));
        // A permutation picks among 64 entries by a rank's low bits; its two high ones pick the rest.
        let [a, b, c, d] = [0, 2, 4, 6].map(|at| permute(table[at], ranks, table[at + 1]));
        let [odd, upper] = [64, 128].map(|it| _mm512_test_epi16_mask(ranks, _mm512_set1_epi16(it)));
        *codes = bytemuck::cast(blend(upper, blend(odd, a, b), blend(odd, c, d)));
    }
    done
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_rank_gets_its_entry(
            table in prop::collection::vec(any::<u16>().prop_map(Code), 256),
            ranks in prop::collection::vec(any::<u8>(), 0..200),
        ) {
            let mut codes = vec![Code(0); ranks.len()];
            look_up(table[..].try_into().unwrap(), &ranks, &mut codes);
            let wanted: Vec<_> = ranks.iter().map(|rank| table[usize::from(*rank)]).collect();
            prop_assert_eq!(codes, wanted);
        }
    }
}
