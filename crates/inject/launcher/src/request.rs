//! The exec that the launcher is to make.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use pagelab_frontend::{
    FrontEnd, IMAGE_VARIABLE, PLAN_VARIABLE, PRELOAD_VARIABLE, TUNABLES_VARIABLE, preload_entries,
};
use pagelab_pool::Plan;
use serde_json::{Value, json};

pub struct Request {
    pub plan: CString,
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
}

pub fn path_of(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

impl Request {
    pub fn read() -> Result<Self> {
        let argument = std::env::args().nth(1).context("no descriptor")?;
        let descriptor: u16 = argument.parse().context("no descriptor")?;
        // SAFETY: whoever started the launcher handed this descriptor over.
        let mut file = unsafe { File::from_raw_fd(descriptor.into()) };
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        let mut fields = bytes
            .split_inclusive(|byte| *byte == 0)
            .filter_map(|field| Some(CStr::from_bytes_with_nul(field).ok()?.to_owned()));
        let mut next = || fields.next().context("the request is cut short");
        let (plan, program, count) = (next()?, next()?, next()?.to_str()?.parse()?);
        let arguments: Vec<_> = fields.by_ref().take(count).collect();
        ensure!(arguments.len() == count, "the request is cut short");
        Ok(Self { plan, program, arguments, environment: fields.collect() })
    }

    /// Only glibc's dynamic linker can load the preload library; others complain or give up.
    pub fn fit_environment(&mut self, plan: &Plan, front_end: FrontEnd) {
        let preloaded = self.take_variable(PRELOAD_VARIABLE).unwrap_or_default();
        let wanted = matches!(front_end, FrontEnd::Preload | FrontEnd::Both);
        let others = preload_entries(&preloaded).filter(|entry| *entry != plan.library);
        let libraries: Vec<_> =
            wanted.then_some(&plan.library[..]).into_iter().chain(others).collect();
        if !libraries.is_empty() {
            self.set_variable(PRELOAD_VARIABLE, &libraries.join(&b':'));
        }
        // A plan that is there already belongs to a pagelab within this one.
        let path = self.take_variable(PLAN_VARIABLE).unwrap_or_else(|| self.plan.as_bytes().into());
        self.set_variable(PLAN_VARIABLE, &path);
        if !plan.tunables.is_empty() {
            let own = self.take_variable(TUNABLES_VARIABLE).unwrap_or_default();
            let own = own.strip_suffix(&plan.tunables[..]).unwrap_or(&own);
            let separator: &[u8] = if own.is_empty() || own.ends_with(b":") { b"" } else { b":" };
            self.set_variable(TUNABLES_VARIABLE, &[own, separator, &plan.tunables].concat());
        }
        self.take_variable(IMAGE_VARIABLE);
        if plan.traced && matches!(front_end, FrontEnd::Inject | FrontEnd::Both) {
            self.set_variable(IMAGE_VARIABLE, &plan.image);
        }
    }

    fn take_variable(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let taken = self.environment.extract_if(.., |entry| entry.as_bytes().starts_with(name));
        taken.last().map(|entry| entry.as_bytes()[name.len()..].to_vec())
    }

    fn set_variable(&mut self, name: &[u8], value: &[u8]) {
        self.environment.extend(CString::new([name, value].concat()));
    }

    pub fn log_refusal(&self, pid: Pid, error: &anyhow::Error) {
        let cause = format!("{}: {error:#}", self.program.to_string_lossy());
        self.log(&json!({"stage": "Refused", "pid": pid.as_raw(), "cause": cause}));
    }

    /// Appends to the log that the program's processes write too.
    pub fn log(&self, record: &Value) {
        let mut path = path_of(&self.plan).as_os_str().to_owned();
        path.push(".log");
        // Without the log, the run reports that the program left no evidence.
        if let Ok(mut log) = OpenOptions::new().append(true).open(path) {
            let _ = log.write_all(format!("{record}\n").as_bytes());
        }
    }
}
