//! What the pager measured. `python/pagelab/big/statistics.py` explains the fields.

use serde::Serialize;

use crate::store::Holdings;
use crate::table::Usage;

#[derive(Clone, Default, Serialize)]
pub struct Statistics {
    pub elapsed: f64,
    touched: u64,
    peak_touched: u64,
    resident: u64,
    peak_resident: u64,
    zero: u64,
    nonzero: u64,
    peak_nonzero: u64,
    stored: u64,
    peak_stored: u64,
    spilled: u64,
    peak_spilled: u64,
    compression_ratio: Option<f64>,
    nonzero_compression_ratio: Option<f64>,
    zero_share: Option<f64>,
    pub faults: u64,
    pub evicted: u64,
    pub pager_time: f64,
    pub host_memory: u64,
    pub peak_host_memory: u64,
    pub peak_unpaged: u64,
    pub processes: usize,
    pub peak_processes: usize,
    pub unfollowed: Option<String>,
    pub refused: Vec<&'static str>,
    pub has_sandbox: bool,
    pub uses_move: bool,
    #[serde(skip)]
    most_held: u64,
}

impl Statistics {
    pub fn record(&mut self, usage: Usage, holdings: Holdings) {
        (self.touched, self.resident, self.nonzero) =
            (usage.touched, usage.resident, usage.nonzero);
        self.zero = usage.touched - usage.resident - usage.nonzero;
        (self.stored, self.spilled) = (holdings.memory + usage.index, holdings.spilled);
        self.peak_touched = self.peak_touched.max(self.touched);
        self.peak_resident = self.peak_resident.max(self.resident);
        self.peak_stored = self.peak_stored.max(self.stored);
        self.peak_spilled = self.peak_spilled.max(self.spilled);

        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        if holdings.original >= self.peak_nonzero {
            self.peak_nonzero = holdings.original;
            self.nonzero_compression_ratio = ratio(holdings.original, holdings.compressed);
        }
        // A block that a fork has shared counts once, whether it is zeros or a blob.
        let held = usage.own_zeros + holdings.blocks;
        if held > 0 && held >= self.most_held {
            self.most_held = held;
            self.compression_ratio = ratio(held, self.stored + self.spilled);
            self.zero_share = ratio(held - holdings.original, held);
        }
    }
}
