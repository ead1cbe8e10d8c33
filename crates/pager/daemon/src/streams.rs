//! Notices sweeps through memory, upwards or downwards, and widens their faults.

use pagelab_pager_protocol::CHUNK;
use pagelab_pool::Span;

use crate::table::{BLOCK, round_down};

const MOST_STREAMS: usize = 32;

/// What the latest faults brought in, the newest last.
#[derive(Default)]
pub struct Streams(Vec<Span>);

impl Streams {
    /// The blocks to bring in for a fault on `block`: at most `widest`, a power of two.
    ///
    /// A wrong guess costs little where memory `is_fresh`, so the guesses are bolder there.
    pub fn readahead(&mut self, block: u64, is_fresh: bool, widest: u64) -> Span {
        let (growth, slack_divisor) = if is_fresh { (4, 1) } else { (2, 4) };
        let slack = |last: &Span| (last.len() / slack_divisor).clamp(BLOCK, CHUNK);
        let is_above = |last: &Span| (last.end..last.end + slack(last)).contains(&block);
        let is_below = |last: &Span| block < last.start && last.start - block <= slack(last);
        let span = match self.0.iter().rposition(|last| is_above(last) || is_below(last)) {
            None => Span::at(block, BLOCK),
            Some(index) => {
                let last = self.0.remove(index);
                let len = (last.len() * growth).min(widest);
                let unit = if len >= CHUNK { CHUNK } else { BLOCK };
                let start = round_down(block, unit);
                Span::at(
                    if is_above(&last) { start } else { (start + unit).saturating_sub(len) },
                    len,
                )
            }
        };
        if self.0.len() == MOST_STREAMS {
            // Scattered faults must not push a sweep out.
            let mut lone = (0..MOST_STREAMS).filter(|index| self.0[*index].len() == BLOCK);
            let oldest = lone.next().filter(|_| lone.count() >= MOST_STREAMS / 2);
            self.0.remove(oldest.unwrap_or(0));
        }
        self.0.push(span);
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDEST: u64 = 8 * CHUNK;
    const BASE: u64 = 1 << 40;

    /// The bytes brought in, and the faults, for touches of these blocks.
    fn touch(blocks: impl Iterator<Item = u64>, is_fresh: bool) -> (u64, usize) {
        let (mut streams, mut spans) = (Streams::default(), Vec::<Span>::new());
        for block in blocks.map(|index| Span::at(BASE + index * BLOCK, BLOCK)) {
            if !spans.iter().any(|span| span.contains(block)) {
                spans.push(streams.readahead(block.start, is_fresh, WIDEST));
                assert!(spans.last().unwrap().contains(block));
            }
        }
        (spans.iter().map(|span| span.len()).sum(), spans.len())
    }

    #[test]
    fn sweeps_in_either_direction_and_side_by_side_take_few_faults() {
        let count = 100 * WIDEST / BLOCK;
        for is_fresh in [false, true] {
            assert!(touch(0..count, is_fresh).1 <= 110);
            assert!(touch((0..count).rev(), is_fresh).1 <= 110);
            assert!(touch((0..count).map(|it| (it % 4) << 20 | (it / 4)), is_fresh).1 <= 140);
        }
    }

    #[test]
    fn a_sweep_stays_wide_among_many_scattered_faults() {
        let mut streams = Streams::default();
        let mut span = streams.readahead(BASE, true, WIDEST);
        for round in 0..10 {
            span = streams.readahead(span.end, true, WIDEST);
            (0..100)
                .for_each(|it| _ = streams.readahead((round * 100 + it) * CHUNK, false, WIDEST));
        }
        assert_eq!(span.len(), WIDEST);
    }

    #[test]
    fn scattered_touches_bring_in_only_their_blocks() {
        assert_eq!(touch((0..1000).map(|index| index * 16), true), (1000 * BLOCK, 1000));
    }
}
