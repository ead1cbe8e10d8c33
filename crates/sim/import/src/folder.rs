//! Merges a folder of drmemtrace's per-thread files by their timestamps.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::{Path, PathBuf};

use crate::feed::{Feed, Flow, Stop};
use crate::formats::drmemtrace::{Opening, Reader};
use crate::input::Input;
use crate::{Error, Format};

/// What drmemtrace keeps beside its traces.
const COMPANIONS: [&str; 5] =
    ["cpu_schedule.", "serial_schedule.", "modules.log", "funclist.log", "encodings.bin"];

pub fn read(folder: &Path, named: Option<Format>, feed: &mut Feed) -> Flow {
    if let Some(named) = named.filter(|named| *named != Format::Drmemtrace) {
        let message = format!("it is a folder, and a {named} trace is one file; name the file");
        return Err(Error::unsupported(message).into());
    }
    let inner = folder.join("trace");
    let files = find_threads(if inner.is_dir() { &inner } else { folder }, feed)?;
    let mut turns: BinaryHeap<_> =
        files.iter().enumerate().map(|(index, (_, start))| Reverse((*start, index))).collect();
    // A file is open only while its thread lives, as programs may start thousands.
    let mut readers = HashMap::new();
    while let Some(Reverse((_, index))) = turns.pop() {
        let path = &files[index].0;
        let mut reader = match readers.remove(&index) {
            Some(reader) => reader,
            None => open(path).map_err(|error| in_file(path, error))?,
        };
        match reader.read_to_timestamp(feed) {
            Ok(Some(timestamp)) => {
                turns.push(Reverse((timestamp, index)));
                readers.insert(index, reader);
            }
            Ok(None) => {}
            Err(Stop::Failed(error)) => return Err(in_file(path, *error).into()),
            Err(Stop::Enough) => return Err(Stop::Enough),
        }
    }
    Ok(())
}

/// Each thread's file, with its first timestamp.
fn find_threads(folder: &Path, feed: &mut Feed) -> Result<Vec<(PathBuf, u64)>, Error> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<Result<Vec<_>, Error>>()?;
    paths.sort();
    let (mut files, mut seen) = (Vec::new(), HashMap::<Opening, String>::new());
    for path in paths {
        let name = name_of(&path);
        if name.starts_with('.') || COMPANIONS.iter().any(|known| name.starts_with(known)) {
            continue;
        }
        let reader = match (!path.exists() || path.is_file()).then(|| open(&path)) {
            Some(Ok(reader)) => reader,
            Some(Err(error)) if name.contains(".trace") => return Err(in_file(&path, error)),
            _ => {
                feed.caveat(format!("{name} is not a drmemtrace file, and was passed over."));
                continue;
            }
        };
        let opening = reader.opening();
        if let Some(twin) = seen.insert(opening, name.clone()) {
            let message = format!("{twin} and {name} hold the same thread; move one of them away");
            return Err(Error::unsupported(message));
        }
        if opening.timestamp.is_none() {
            feed.caveat("Some threads start without a timestamp, so their order is a guess.");
        }
        files.push((path, opening.timestamp.unwrap_or(0)));
    }
    if files.is_empty() {
        return Err(Error::unsupported(
            "it is a folder without drmemtrace's final traces; name a file, or have DynamoRIO \
             convert its raw files first",
        ));
    }
    Ok(files)
}

fn open(path: &Path) -> Result<Reader, Error> {
    Reader::new(Input::open(path)?)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn in_file(path: &Path, error: Error) -> Error {
    match error {
        Error::Io(_) => error,
        _ => Error::InFile { name: name_of(path), error: Box::new(error) },
    }
}
