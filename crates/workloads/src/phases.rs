//! Where a benchmark's CPU time goes, for `--phases`.

use crate::clock::process_time;

#[derive(Clone, Copy)]
pub enum Phase {
    SetUp,
    Work,
    Check,
}

pub struct Phases {
    /// Otherwise no clock is read, so that two traces of a command are the same.
    wanted: bool,
    current: Phase,
    seconds: [f64; 3],
}

impl Phases {
    pub fn new(wanted: bool) -> Self {
        Self { wanted, current: Phase::SetUp, seconds: [0.0; 3] }
    }

    pub fn enter(&mut self, phase: Phase) {
        if self.wanted {
            let now = process_time().as_secs_f64();
            self.seconds[self.current as usize] += now - self.seconds.iter().sum::<f64>();
            self.current = phase;
        }
    }

    pub fn report(mut self) {
        self.enter(Phase::Check);
        if self.wanted {
            let [set_up, work, check] = self.seconds;
            eprintln!("CPU seconds: set-up {set_up:.3}, work {work:.3}, check {check:.3}");
        }
    }
}
