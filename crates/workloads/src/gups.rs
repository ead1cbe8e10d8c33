//! GUPS: updates of random words in one large table, the classic worst case for a TLB.

use serde_json::{Value, json};

use crate::check::ensure;
use crate::data::reserved;
use crate::parse_size;
use crate::phases::{Phase, Phases};
use crate::random::{Random, scale};

#[derive(clap::Args)]
pub struct Options {
    /// Bytes in the table
    #[arg(long, default_value = "512M", value_parser = parse_size)]
    size: u64,
    /// Number of updates; K, M and G are binary here too
    #[arg(long, default_value = "16M", value_parser = parse_size)]
    updates: u64,
    /// Seed of the random numbers
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(options: &Options, phases: &mut Phases) -> Result<Value, String> {
    let words = options.size / 8;
    if words == 0 {
        return Err("the table needs a --size of at least 8 bytes".into());
    }
    let mut table = reserved(words as usize)?;
    table.extend(0..words);

    phases.enter(Phase::Work);
    let mut expected_sum = (u128::from(words) * u128::from(words - 1) / 2) as u64;
    let mut sequence = Random::new(options.seed);
    for _ in 0..options.updates {
        let random = sequence.word();
        let word = &mut table[scale(random, words as usize)];
        *word = word.wrapping_add(random);
        expected_sum = expected_sum.wrapping_add(random);
    }

    phases.enter(Phase::Check);
    // The plain sum proves that no update was lost; the sum of sums also depends on where each went.
    let (sum, checksum) = table
        .iter()
        .fold((0u64, 0u64), |(sum, sums), word| (sum.wrapping_add(*word), sums.wrapping_add(sum)));
    ensure(sum == expected_sum, "the table does not hold the updates that were made")?;
    Ok(json!({
        "workload": "gups",
        "table_bytes": words * 8,
        "updates": options.updates,
        "checksum": format!("{checksum:016x}"),
    }))
}
