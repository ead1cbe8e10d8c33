//! Event counters.

use pagelab_counters::{Event, Target};
use pyo3::prelude::*;

use crate::errors::{os_error, refusal};

#[pyclass]
pub struct EventCounter(Option<pagelab_counters::Counter>);

#[pymethods]
impl EventCounter {
    /// With neither `thread` nor `cpu`, it counts the programs that this thread starts.
    #[new]
    #[pyo3(signature = (pmu, config, user, kernel, thread=None, cpu=None))]
    fn new(
        pmu: u32,
        config: [u64; 3],
        user: bool,
        kernel: bool,
        thread: Option<i32>,
        cpu: Option<i32>,
    ) -> PyResult<Self> {
        let target = thread.map(Target::Thread).or(cpu.map(Target::Cpu));
        let event = Event { pmu, config, user, kernel };
        let counter = pagelab_counters::Counter::open(event, target.unwrap_or(Target::Children));
        Ok(Self(Some(counter.map_err(os_error)?)))
    }

    fn read(&self) -> PyResult<(u64, u64, u64)> {
        let counter = self.0.as_ref().ok_or_else(|| refusal("the counter is closed"))?;
        let count = counter.read().map_err(os_error)?;
        Ok((count.value, count.enabled, count.running))
    }

    fn close(&mut self) {
        self.0 = None;
    }
}
