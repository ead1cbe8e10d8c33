//! `pagelab._native`: bindings only. `_native.pyi` has the types.
//!
//! Structured values cross as JSON, except for the plan, whose paths need not be UTF-8.

mod counters;
mod errors;
mod inject;
mod mappings;
mod probe;
mod sampling;
mod simulator;
mod traces;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::CString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::counters::EventCounter;
    #[pymodule_export]
    use crate::errors::Refusal;
    #[pymodule_export]
    use crate::inject::{encode_plan, encode_request, spawn};
    #[pymodule_export]
    use crate::mappings::{Mapping, mapped_functions, parse_mappings};
    #[pymodule_export]
    use crate::probe::Arena;
    #[pymodule_export]
    use crate::sampling::{Sampling, read_perf_data, source_lines, symbols_at};
    #[pymodule_export]
    use crate::simulator::{Simulator, describe_designs};
    #[pymodule_export]
    use crate::traces::{Recorder, TraceWriter, describe_trace};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("FAVOURED_ONE_IN", pagelab_mmu::Replacement::FAVOURED_ONE_IN)?;
        crate::inject::add_constants(module)
    }

    #[pyfunction]
    fn front_end(program: &[u8]) -> PyResult<Option<String>> {
        let front_end = pagelab_frontend::classify_path(&CString::new(program)?);
        Ok(front_end.map(|front_end| format!("{front_end:?}").to_lowercase()))
    }

    #[pyfunction]
    fn clock_rate() -> f64 {
        pagelab_probe::clock_rate()
    }

    #[pyfunction]
    fn issue_rate() -> f64 {
        pagelab_probe::issue_rate()
    }
}
