//! Recording traces, and reading what they say of themselves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pagelab_trace::{Detail, Reader, Sink, Writer};
use pyo3::prelude::*;
use serde_json::json;

use crate::errors::{os_error, refusal, trace_error};

pub fn detail(lines: bool) -> Detail {
    if lines { Detail::Lines } else { Detail::Pages }
}

#[pyclass]
pub struct Recorder(Option<pagelab_trace::Recorder>);

impl Recorder {
    pub fn start(socket: &Path, detail: Detail, sink: Sink) -> PyResult<Self> {
        let recorder = pagelab_trace::Recorder::start(socket, detail, sink).map_err(os_error)?;
        Ok(Self(Some(recorder)))
    }
}

#[pymethods]
impl Recorder {
    fn instructions(&self) -> PyResult<u64> {
        Ok(self.0.as_ref().ok_or_else(|| refusal("already finished"))?.instructions())
    }

    fn is_receiving(&self) -> bool {
        self.0.as_ref().is_some_and(pagelab_trace::Recorder::is_receiving)
    }

    fn finish(&mut self, python: Python) -> PyResult<String> {
        let receiving = self.0.take().ok_or_else(|| refusal("already finished"))?;
        let recording = python.detach(|| receiving.finish()).map_err(os_error)?;
        let origins = recording.origins.iter().map(|it| (it.address_space, it.pid, it.forked_from));
        let summary = json!({
            "origins": origins.collect::<Vec<_>>(),
            "instructions": recording.totals.instructions,
            "loads": recording.totals.loads,
            "stores": recording.totals.stores,
            "address_spaces": recording.address_spaces,
            "cut_short": recording.cut_short,
            "most_threads": recording.most_threads,
            "was_stopped": recording.was_stopped,
            "coverage": {
                "seconds": recording.coverage.nanoseconds as f64 / 1e9,
                "bursts": recording.coverage.bursts,
                "warm_up": recording.coverage.warm_up,
                "measured": recording.coverage.measured,
                "generated_seconds": recording.coverage.generated_nanoseconds as f64 / 1e9,
                "slowed_seconds": recording.coverage.slowed_nanoseconds as f64 / 1e9,
                "abandoned": recording.coverage.abandoned,
                "first_abandoned": recording.coverage.first_abandoned,
            },
        });
        Ok(summary.to_string())
    }
}

#[pyclass]
pub struct TraceWriter {
    writer: Arc<Writer>,
    detail: Detail,
}

#[pymethods]
impl TraceWriter {
    #[new]
    fn new(trace: PathBuf, lines: bool) -> PyResult<Self> {
        let detail = detail(lines);
        Ok(Self { writer: Arc::new(Writer::create(&trace, detail).map_err(os_error)?), detail })
    }

    fn record(&self, socket: PathBuf) -> PyResult<Recorder> {
        let writer = Arc::clone(&self.writer);
        Recorder::start(
            &socket,
            self.detail,
            Arc::new(move |block| writer.write_block(&block).map(|()| true)),
        )
    }

    /// Fills the trace from another tool's, and returns what that held.
    fn convert(
        &self,
        python: Python,
        source: PathBuf,
        format: Option<&str>,
        most_instructions: Option<u64>,
        addresses: bool,
    ) -> PyResult<String> {
        let format = format.map(str::parse).transpose().map_err(refusal)?;
        let options =
            pagelab_import::Options { format, detail: self.detail, most_instructions, addresses };
        // Our own failures are kept apart from those of reading.
        let mut own_failure = None;
        let mut sink = |block| {
            let written = self.writer.write_block(&block).map_err(os_error);
            own_failure = written.and_then(|()| Python::attach(|it| it.check_signals())).err();
            own_failure.as_ref().map_or(Ok(()), |_| Err(std::io::ErrorKind::Other.into()))
        };
        let imported = python.detach(|| pagelab_import::import(&source, &options, &mut sink));
        let imported = imported.map_err(|error| own_failure.unwrap_or_else(|| refusal(error)))?;
        serde_json::to_string(&imported).map_err(refusal)
    }

    fn close(&self, description: &str) -> PyResult<()> {
        self.writer.close(description).map_err(os_error)
    }
}

#[pyfunction]
pub fn describe_trace(trace: PathBuf) -> PyResult<String> {
    Reader::open(&trace).and_then(Reader::description).map_err(trace_error)
}
