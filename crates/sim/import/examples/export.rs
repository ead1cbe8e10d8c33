//! `export FORMAT TRACE OUTPUT` writes a line-level pagelab trace in another tool's format.
//!
//! Lines are touched in the trace's order. The trace does not say which instruction made which
//! access, so accesses are packed into few instructions, and idle instructions and repeated
//! accesses make up the totals of each progress notice.

#[path = "../tests/writers/mod.rs"]
mod writers;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use pagelab_import::Format;
use pagelab_trace::{AccessKind, Detail, Event, Notice, Reader, Totals};
use writers::Step;

const LINE_BITS: u32 = Detail::Lines.granule_bits();
const PAGE_BYTES: u64 = 4096;
const SIZE: u16 = 4;
/// The offset in a line; not 0, since ChampSim reads the address 0 as no operand.
const OFFSET: u64 = 8;
/// Where instructions lie until the trace's first fetch.
const DEFAULT_CODE: u64 = 0x40_0000;

struct Exporter {
    out: BufWriter<File>,
    format: Format,
    code_page: u64,
    open: Option<Step>,
    /// Accesses since the last progress notice.
    waiting: Vec<(AccessKind, u64)>,
    due: Totals,
    written: Totals,
}

impl Exporter {
    fn catch_up(&mut self) -> io::Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let count = |wanted| waiting.iter().filter(|(kind, _)| *kind == wanted).count() as u64;
        // Accesses that cross a line overshoot the totals, and later notices absorb the excess.
        let mut loads = self.due.loads.saturating_sub(self.written.loads + count(AccessKind::Load));
        let mut stores =
            self.due.stores.saturating_sub(self.written.stores + count(AccessKind::Store));
        for &(kind, address) in &waiting {
            match kind {
                AccessKind::Fetch => {
                    self.code_page = address - address % PAGE_BYTES;
                    self.start_instruction()?;
                }
                AccessKind::Load => (0..=std::mem::take(&mut loads))
                    .try_for_each(|_| self.load(address + OFFSET))?,
                AccessKind::Store => (0..=std::mem::take(&mut stores))
                    .try_for_each(|_| self.store(address + OFFSET))?,
                AccessKind::Probe => {}
            }
        }
        while self.written.instructions < self.due.instructions {
            self.start_instruction()?;
        }
        Ok(())
    }

    fn load(&mut self, address: u64) -> io::Result<()> {
        self.written.loads += 1;
        let has_room = |step: &Step| step.loads.len() < 4 && step.stores.is_empty();
        self.step_with(has_room).map(|step| step.loads.push(address))
    }

    fn store(&mut self, address: u64) -> io::Result<()> {
        self.written.stores += 1;
        self.step_with(|step| step.stores.len() < 2).map(|step| step.stores.push(address))
    }

    fn step_with(&mut self, has_room: fn(&Step) -> bool) -> io::Result<&mut Step> {
        if !self.open.as_ref().is_some_and(has_room) {
            self.start_instruction()?;
        }
        Ok(self.open.as_mut().expect("an instruction was started"))
    }

    fn start_instruction(&mut self) -> io::Result<()> {
        self.close_instruction()?;
        let address = self.code_page + self.written.instructions * u64::from(SIZE) % PAGE_BYTES;
        self.open = Some(Step { address, size: SIZE, ..Step::default() });
        self.written.instructions += 1;
        Ok(())
    }

    fn close_instruction(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |step| writers::step(&mut self.out, self.format, &step))
    }

    fn switch_thread(&mut self, space: u32, thread: u64) -> io::Result<()> {
        self.catch_up()?;
        self.close_instruction()?;
        let process = u64::from(space) + 1;
        writers::switch_thread(&mut self.out, self.format, process, process << 16 | thread)
    }
}

fn export(format: Format, trace: &str, output: &str) -> Result<(), Box<dyn Error>> {
    let reader = Reader::open(trace.as_ref())?;
    if reader.detail() != Detail::Lines {
        return Err("the trace holds pages; record it with --detail lines".into());
    }
    let mut exporter = Exporter {
        out: BufWriter::new(File::create(output)?),
        format,
        code_page: DEFAULT_CODE,
        open: None,
        waiting: Vec::new(),
        due: Totals::default(),
        written: Totals::default(),
    };
    writers::begin(&mut exporter.out, format)?;
    let mut thread_of_space = std::collections::HashMap::new();
    let mut last_space = None;
    for block in reader {
        let block = block?;
        let space = block.address_space;
        if block.codes.is_empty() && block.notices.is_empty() {
            continue;
        }
        if last_space.replace(space) != Some(space) {
            exporter.switch_thread(space, *thread_of_space.entry(space).or_insert(1))?;
        }
        if thread_of_space.len() > 1 && format != Format::Drmemtrace {
            return Err(format!("the trace has several address spaces, and {format} one").into());
        }
        for event in block.events() {
            match event {
                Event::Access { granule, kind } => {
                    exporter.waiting.push((kind, granule << LINE_BITS))
                }
                Event::Notice(Notice::Progress(done)) => {
                    exporter.due += done;
                    exporter.catch_up()?;
                }
                Event::Notice(Notice::Thread { id, .. }) => {
                    thread_of_space.insert(space, id);
                    exporter.switch_thread(space, id)?;
                }
                Event::Notice(_) => {}
            }
        }
    }
    exporter.catch_up()?;
    exporter.close_instruction()?;
    writers::end(&mut exporter.out, format)?;
    if exporter.written != exporter.due {
        eprintln!("export: wrote {:?} for {:?}", exporter.written, exporter.due);
    }
    Ok(exporter.out.flush()?)
}

fn main() {
    let outcome = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [format, trace, output] => {
            format.parse().map_err(Box::from).and_then(|format| export(format, trace, output))
        }
        _ => Err("usage: export FORMAT TRACE OUTPUT".into()),
    };
    if let Err(error) = outcome {
        eprintln!("export: {error}");
        std::process::exit(1);
    }
}
