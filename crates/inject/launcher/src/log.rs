//! Appends to the log that the program's processes write too.

use std::fs::OpenOptions;
use std::io::Write;

use nix::unistd::Pid;
use pagelab_inject_protocol::log::SUFFIX;
use pagelab_inject_protocol::request::Request;
use serde_json::{Value, json};

use crate::path_of;

pub fn refusal(request: &Request, pid: Pid, error: &anyhow::Error) {
    let cause = format!("{}: {error:#}", request.program.to_string_lossy());
    append(request, &json!({"stage": "Refused", "pid": pid.as_raw(), "cause": cause}));
}

pub fn append(request: &Request, record: &Value) {
    let mut path = path_of(&request.plan).as_os_str().to_owned();
    path.push(SUFFIX);
    // Without the log, the run reports that the program left no evidence.
    if let Ok(mut log) = OpenOptions::new().append(true).open(path) {
        let _ = log.write_all(format!("{record}\n").as_bytes());
    }
}
