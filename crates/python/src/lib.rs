//! `pagelab._native`: bindings only. Structured values cross as JSON; `_native.pyi` has the types.

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::CString;
    use std::path::PathBuf;
    use std::sync::Arc;

    use pagelab_trace::{Detail, Error, Reader, Writer};
    use pyo3::exceptions::{PyOSError, PyValueError};
    use pyo3::prelude::*;
    use serde_json::json;

    /// Keeps the error number, by which Python recognises a full disk.
    fn os_error(error: std::io::Error) -> PyErr {
        match error.raw_os_error() {
            Some(code) => PyOSError::new_err((code, error.to_string())),
            None => error.into(),
        }
    }

    fn value_error(error: impl ToString) -> PyErr {
        PyValueError::new_err(error.to_string())
    }

    fn trace_error(error: Error) -> PyErr {
        match error {
            Error::Io(error) => os_error(error),
            error => value_error(error),
        }
    }

    #[pyclass]
    struct Recorder {
        writer: Arc<Writer>,
        receiving: Option<pagelab_trace::Recorder>,
    }

    #[pymethods]
    impl Recorder {
        #[new]
        fn new(socket: PathBuf, trace: PathBuf, lines: bool) -> PyResult<Self> {
            let detail = if lines { Detail::Lines } else { Detail::Pages };
            let writer = Arc::new(Writer::create(&trace, detail).map_err(os_error)?);
            let receiving =
                pagelab_trace::Recorder::start(&socket, Arc::clone(&writer)).map_err(os_error)?;
            Ok(Self { writer, receiving: Some(receiving) })
        }

        fn finish(&mut self, python: Python) -> PyResult<String> {
            let receiving = self.receiving.take().ok_or_else(|| value_error("already finished"))?;
            let recording = python.detach(|| receiving.finish()).map_err(os_error)?;
            let summary = json!({
                "instructions": recording.totals.instructions,
                "loads": recording.totals.loads,
                "stores": recording.totals.stores,
                "address_spaces": recording.address_spaces,
                "cut_short": recording.cut_short,
                "most_threads": recording.most_threads,
            });
            Ok(summary.to_string())
        }

        fn close(&self, description: &str) -> PyResult<()> {
            self.writer.close(description).map_err(os_error)
        }
    }

    #[pyfunction]
    fn describe_trace(trace: PathBuf) -> PyResult<String> {
        Reader::open(&trace).and_then(Reader::description).map_err(trace_error)
    }

    #[pyfunction]
    fn simulate(python: Python, trace: PathBuf, machine: &str, designs: &str) -> PyResult<String> {
        let machine = serde_json::from_str(machine).map_err(value_error)?;
        let designs: Vec<_> = serde_json::from_str(designs).map_err(value_error)?;
        let reader = Reader::open(&trace).map_err(trace_error)?;
        let detail = reader.detail();
        let blocks = reader.map(|block| block.map_err(trace_error));
        let between_blocks = || Python::attach(|python| python.check_signals());
        let simulation = python
            .detach(|| pagelab_mmu::simulate(blocks, detail, &machine, &designs, between_blocks))?;
        serde_json::to_string(&simulation).map_err(value_error)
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
}
