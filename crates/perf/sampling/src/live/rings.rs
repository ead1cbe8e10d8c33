//! The kernel's buffers, one a CPU, and the events that write to them.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;

use linux_perf_data::linux_perf_event_reader::{
    Endianness, PerfEventAttr, RawEventRecord, RecordParseInfo, RecordType,
};
use perf_event::events::Software;
use perf_event::{Builder, Counter, SampleFlag, Sampler};

use super::{Event, Request};
use crate::tally::Tally;

/// The first is what `perf_event_mlock_kb` allows by default; the others fit beside another profiler.
const RING_SIZES: [usize; 3] = [512 << 10, 128 << 10, 16 << 10];
const HEADER_SIZE: usize = 8;
const SAMPLE_SIZE: usize = HEADER_SIZE + 6 * 8;
const POLL_MILLISECONDS: i32 = 20;

struct Record {
    time: u64,
    kind: RecordType,
    misc: u16,
    body: Vec<u8>,
}

pub struct Rings {
    rings: Vec<Sampler>,
    ring_size: usize,
    counters: Vec<Counter>,
    _anchors: Vec<Counter>,
    event_of_id: HashMap<u64, usize>,
    layout: RecordParseInfo,
    /// Read, but another CPU may yet deliver something earlier.
    pending: Vec<Record>,
}

impl Rings {
    pub fn open(request: &Request) -> io::Result<Self> {
        let of_size = |size| -> io::Result<(Vec<_>, usize)> {
            Ok((request.cpus.iter().map(|&cpu| ring(cpu, size)).collect::<Result<_, _>>()?, size))
        };
        let [large, medium, small] = RING_SIZES;
        let (rings, ring_size) =
            of_size(large).or_else(|_| of_size(medium)).or_else(|_| of_size(small))?;
        let mut threads: Vec<_> = request.processes.iter().flat_map(|it| &it.1).map(Some).collect();
        if request.processes.is_empty() {
            threads.push(None);
        }
        let (mut counters, mut event_of_id) = (Vec::new(), HashMap::new());
        let anchors = request.events.iter().filter(|_| request.processes.is_empty());
        let _anchors = anchors.map(|event| anchor(event, request)).collect::<Result<_, _>>()?;
        for thread in threads {
            for (index, event) in request.events.iter().enumerate() {
                let mut builder = sampled(event, request, index == 0);
                match thread {
                    Some(&thread) => builder.observe_pid(thread).enabled(true),
                    None => builder.enable_on_exec(true),
                };
                for (&cpu, ring) in request.cpus.iter().zip(&rings) {
                    let counter = match builder.one_cpu(cpu).build() {
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                        opened => opened?,
                    };
                    redirect(&counter, ring)?;
                    event_of_id.insert(counter.id(), index);
                    counters.push(counter);
                }
            }
        }
        if counters.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        let (layout, pending) = (layout()?, Vec::new());
        Ok(Self { rings, ring_size, counters, _anchors, event_of_id, layout, pending })
    }

    pub fn wait(&self) {
        let readable = |ring: &Sampler| libc::pollfd {
            fd: ring.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let mut files: Vec<_> = self.rings.iter().map(readable).collect();
        // SAFETY: the pointer and the count are those of `files`.
        unsafe { libc::poll(files.as_mut_ptr(), files.len() as _, POLL_MILLISECONDS) };
    }

    /// Hands on, in order, whatever is no later than the records of the previous call.
    pub fn drain(&mut self, tally: &mut Tally) -> io::Result<()> {
        let settled = self.pending.last().map_or(0, |record| record.time);
        for ring in &mut self.rings {
            let mut bytes = 0;
            while let Some(read) = ring.next_record() {
                bytes += HEADER_SIZE + read.len();
                let (kind, misc, body) = (RecordType(read.ty()), read.misc(), read.to_vec());
                let time =
                    RawEventRecord::new(kind, misc, body[..].into(), self.layout).timestamp();
                self.pending.push(Record { time: time.unwrap_or(0), kind, misc, body });
            }
            // The kernel tells of a loss with its next record, which may never come.
            tally.overflowed |= bytes + SAMPLE_SIZE >= self.ring_size;
        }
        self.pending.sort_by_key(|record| record.time);
        let ready = self.pending.partition_point(|record| record.time <= settled);
        for Record { kind, misc, body, .. } in self.pending.drain(..ready) {
            let record = RawEventRecord::new(kind, misc, body[..].into(), self.layout);
            let event = record.id().and_then(|id| self.event_of_id.get(&id));
            tally.add(&record, event.copied().unwrap_or(0), 1)?;
        }
        Ok(())
    }

    pub fn close(mut self, tally: &mut Tally) -> io::Result<()> {
        self.counters.iter_mut().try_for_each(Counter::disable)?;
        self.drain(tally)?;
        self.drain(tally)
    }
}

fn common() -> Builder<'static> {
    use SampleFlag as Flag;
    let mut builder = Builder::new(Software::DUMMY);
    builder
        .sample(Flag::IDENTIFIER | Flag::IP | Flag::TID | Flag::TIME | Flag::ADDR | Flag::PERIOD);
    builder.sample_id_all(true);
    builder
}

/// The event, off and not inherited. That keeps the kernel from swapping our events with a child's
/// copies, whose exec would use up `enable_on_exec` for all later children. A ring's own event
/// would not do: before Linux 6.2, software and hardware events are swapped apart.
fn anchor(event: &Event, request: &Request) -> io::Result<Counter> {
    sampled(event, request, false).inherit(false).build()
}

fn ring(cpu: usize, size: usize) -> io::Result<Sampler> {
    common().one_cpu(cpu).wakeup_watermark(size / 4).build()?.sampled(size)
}

fn sampled(event: &Event, request: &Request, tracks_code: bool) -> Builder<'static> {
    let mut builder = common();
    builder.inherit(true).exclude_kernel(!request.kernel).sample_period(event.period);
    builder.mmap(tracks_code).mmap2(tracks_code).task(tracks_code);
    builder.comm(tracks_code).comm_exec(tracks_code);
    let attributes = builder.attrs_mut();
    attributes.type_ = event.r#type;
    attributes.config = event.config;
    attributes.config1 = event.config1;
    attributes.set_precise_ip(request.precision.into());
    builder
}

fn redirect(counter: &Counter, ring: &Sampler) -> io::Result<()> {
    // SAFETY: both descriptors are open, and this request takes no pointer.
    match unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(counter.as_raw_fd(), ring.as_raw_fd()) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn layout() -> io::Result<RecordParseInfo> {
    let attributes = *common().attrs();
    // SAFETY: the kernel's structure is all integers, with no padding.
    let bytes = unsafe {
        std::slice::from_raw_parts((&raw const attributes).cast::<u8>(), size_of_val(&attributes))
    };
    let (attributes, _) = PerfEventAttr::parse::<_, byteorder::LittleEndian>(bytes)?;
    Ok(RecordParseInfo::new(&attributes, Endianness::LittleEndian))
}
