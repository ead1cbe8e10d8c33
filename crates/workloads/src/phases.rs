//! Where a benchmark's CPU time goes, for `--phases`.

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
            self.seconds[self.current as usize] += cpu_seconds() - self.seconds.iter().sum::<f64>();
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

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
