//! The simulator against cases worked out from the papers, a slow model, and invariants.

mod cases;
mod exact;
mod invariants;
mod model;
mod random_scripts;
mod random_setups;
mod script;
mod setup;

use proptest::test_runner::Config;

/// `PROPTEST_CASES` overrides the number, for a longer search.
fn times(cases: u32) -> Config {
    Config { cases, failure_persistence: None, ..Config::default() }
}
