//! Timing pointer chases.

use std::time::Duration;

use pagelab_probe::Backing;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyclass]
pub struct Arena(pagelab_probe::Arena);

#[pymethods]
impl Arena {
    #[new]
    fn new(size: u32, backing: &str) -> PyResult<Self> {
        let backing = match backing {
            "4k" => Backing::Small,
            "2m" => Backing::Huge,
            "aliased" => Backing::Aliased,
            _ => return Err(PyValueError::new_err(format!("{backing} is not a backing"))),
        };
        Ok(Self(pagelab_probe::Arena::new(size, backing)?))
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.address()
    }

    fn time_chase(&mut self, offsets: Vec<u32>) -> PyResult<f64> {
        self.0.time_chase(&offsets).ok_or_else(refusal)
    }

    fn time_flushed_chase(&mut self, offsets: Vec<u32>) -> PyResult<f64> {
        self.0.time_flushed_chase(&offsets).ok_or_else(refusal)
    }

    fn measure_window(&mut self, offsets: Vec<u32>) -> PyResult<f64> {
        self.0.measure_window(&offsets).ok_or_else(refusal)
    }

    fn time_aged_chase(
        &mut self,
        offsets: Vec<u32>,
        filler: usize,
        nanoseconds: u64,
    ) -> PyResult<f64> {
        let pause = Duration::from_nanos(nanoseconds);
        self.0.time_aged_chase(&offsets, filler, pause).ok_or_else(refusal)
    }
}

fn refusal() -> PyErr {
    PyValueError::new_err("the offsets must be those of words in the arena")
}
