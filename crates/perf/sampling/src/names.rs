//! Names the function at a site, from files that are known to be the ones that ran.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rangemap::RangeMap;

use crate::elf::{Elf, by_build_id, span};
use crate::kernel::Kernel;
use crate::spaces::Site;

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel]";
const NOT_HERE: &str = "the code that ran is not on this machine, or has changed; \
                        read the output of `perf script` from where it ran";

/// What is known of the machine that was sampled.
pub struct Origin {
    /// Where its files are.
    pub root: PathBuf,
    pub build_ids: HashMap<PathBuf, Vec<u8>>,
    /// When the sampling ended, if it was on this machine.
    pub here_until: Option<SystemTime>,
    pub same_kernel: bool,
    pub kernel_anchor: Option<(String, u64)>,
}

pub struct Names<'a> {
    paths: &'a [PathBuf],
    origin: Origin,
    files: HashMap<usize, Option<Elf>>,
    generated: HashMap<u32, RangeMap<u64, String>>,
    kernel: Option<Result<Kernel, &'static str>>,
    pub unnamed: BTreeMap<String, &'static str>,
}

impl<'a> Names<'a> {
    pub fn new(paths: &'a [PathBuf], origin: Origin) -> Self {
        let (files, generated, unnamed) = Default::default();
        Self { paths, origin, files, generated, kernel: None, unnamed }
    }

    /// The function and its module.
    pub fn of(&mut self, site: Site) -> (String, String) {
        let origin = &self.origin;
        let (module, found) = match site {
            Site::Kernel { address } => {
                let kernel = self.kernel.get_or_insert_with(|| match origin.same_kernel {
                    true => Kernel::read(origin.kernel_anchor.as_ref()),
                    false => Err(NOT_HERE),
                });
                (KERNEL.into(), kernel.as_ref().map(|it| it.function_at(address)).map_err(|it| *it))
            }
            Site::File { file, offset } => {
                let path = &self.paths[file];
                let found = match self.files.entry(file).or_insert_with(|| origin.open(path)) {
                    Some(elf) => Ok(elf.function_at(offset)),
                    None if path.is_absolute() => Err(NOT_HERE),
                    None => Ok(None), // Such as [vdso].
                };
                (path.to_string_lossy().into_owned(), found)
            }
            Site::Generated { pid, address } => {
                let map = self.generated.entry(pid).or_insert_with(|| origin.perf_map(pid));
                ("[generated]".into(), Ok(map.get(&address).cloned()))
            }
            Site::Unknown => (UNKNOWN.into(), Ok(None)),
        };
        if let Err(reason) = found {
            self.unnamed.insert(module.clone(), reason);
        }
        (found.ok().flatten().unwrap_or_else(|| UNKNOWN.into()), module)
    }
}

impl Origin {
    fn open(&self, path: &Path) -> Option<Elf> {
        let local = self.root.join(path.strip_prefix("/").ok()?);
        let Some(build_id) = self.build_ids.get(path) else {
            let is_unchanged = local.metadata().ok()?.modified().ok()? <= self.here_until?;
            return is_unchanged.then(|| Elf::open(&local))?;
        };
        let cache = std::env::home_dir().unwrap_or_default().join(".debug");
        // Old versions of perf pad a short build ID with zeros.
        let fits = |elf: &Elf| !elf.build_id.is_empty() && build_id.starts_with(&elf.build_id);
        [local, by_build_id(&cache, build_id, "/elf")]
            .iter()
            .filter_map(|it| Elf::open(it))
            .find(fits)
    }

    /// The list of functions that a JIT compiler writes for perf.
    fn perf_map(&self, pid: u32) -> RangeMap<u64, String> {
        let path = self.root.join(format!("tmp/perf-{pid}.map"));
        let text = (self.here_until.is_some() && path.is_file()).then(|| std::fs::read(path).ok());
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let function = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            Some((span(hex(fields.next()?)?, hex(fields.next()?)?)?, fields.next()?.to_owned()))
        };
        String::from_utf8_lossy(&text.flatten().unwrap_or_default())
            .lines()
            .filter_map(function)
            .collect()
    }
}
