//! Rust's errors as Python's.

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(_native, Refusal, PyValueError, "Bad input; the message names the cause.");

pub fn refusal(error: impl ToString) -> PyErr {
    Refusal::new_err(error.to_string())
}

/// Keeps the error number, by which Python recognises a full disk.
pub fn os_error(error: std::io::Error) -> PyErr {
    match error.raw_os_error() {
        Some(code) => PyOSError::new_err((code, error.to_string())),
        None => error.into(),
    }
}

pub fn trace_error(error: pagelab_trace::Error) -> PyErr {
    match error {
        pagelab_trace::Error::Io(error) => os_error(error),
        error => refusal(error),
    }
}

/// An exception from Python's own code comes back as it was.
pub fn simulation_error(error: pagelab_mmu::Error) -> PyErr {
    use pagelab_mmu::Error::{Foreign, InVariant};
    match error {
        Foreign(error) => error.downcast().map_or_else(refusal, |error| *error),
        InVariant { cause, .. } if matches!(*cause, Foreign(_)) => simulation_error(*cause),
        error => refusal(error),
    }
}
