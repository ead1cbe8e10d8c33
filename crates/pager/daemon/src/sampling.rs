//! Samples the host memory that the run uses.

use std::sync::Mutex;
use std::time::Instant;

use crate::budget::Member;
use crate::run::Run;
use crate::{host, mounts};

/// A sample of more processes than this is followed by a pause of that many times its length, or
/// the cost of sampling would grow with the square of their number.
const FEW: usize = 16;
const PAUSE: u32 = 20;

#[derive(Default)]
pub struct Sampler {
    paused_until: Mutex<Option<Instant>>,
}

impl Sampler {
    /// `changing` is a process that has just started, or is about to end.
    pub fn sample(&self, run: &Run, changing: Option<&Member>) {
        let mut paused_until = self.paused_until.lock().unwrap();
        let (started, count) = (Instant::now(), run.budget.books().members.len());
        if count <= FEW || paused_until.is_none_or(|until| started >= until) {
            sample_all(run);
            *paused_until = Some(Instant::now() + PAUSE * started.elapsed());
        } else if let Some(member) = changing {
            let peak = host::footprint(&member.process.task()).peak;
            let mut statistics = run.tally();
            statistics.peak_host_memory = statistics.peak_host_memory.max(peak);
            statistics.peak_processes = statistics.peak_processes.max(count);
        }
    }
}

fn sample_all(run: &Run) {
    let resident = || run.budget.books().usage.resident;
    let (own, resident_before) = (host::footprint("/proc/self".as_ref()), resident());
    let each = Vec::from_iter(run.members().iter().map(|it| host::footprint(&it.process.task())));
    run.note(mounts::require_no_new_one(run));
    let now = own.now + each.iter().map(|it| it.now).sum::<u64>();
    // The kernel remembers each one's own peak, which may fall between two samples.
    let peak = each.iter().map(|it| it.peak).fold(own.peak.max(now), u64::max);
    let anonymous: u64 = each.iter().map(|it| it.anonymous).sum();
    let unpaged = anonymous.saturating_sub(resident().max(resident_before));
    let mut statistics = run.tally();
    statistics.host_memory = now;
    statistics.peak_host_memory = statistics.peak_host_memory.max(peak);
    statistics.peak_unpaged = statistics.peak_unpaged.max(unpaged);
    statistics.processes = each.iter().filter(|it| it.now > 0).count();
    statistics.peak_processes = statistics.peak_processes.max(statistics.processes);
}
