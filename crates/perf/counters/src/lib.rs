//! Counting events through `perf_event_open`.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::perf_event_open;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// The number of its PMU: `type` in the kernel's terms.
    pub pmu: u32,
    pub config: [u64; 3],
    pub user: bool,
    pub kernel: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// The programs that this thread starts from now on, each from its exec, and their offspring.
    Children,
    /// A thread, and the threads and processes that it starts from now on.
    Thread(i32),
    /// Whatever happens on a CPU.
    Cpu(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub value: u64,
    /// Nanoseconds for which the event wanted a counter.
    pub enabled: u64,
    /// Nanoseconds for which it had one.
    pub running: u64,
}

#[derive(Debug)]
pub struct Counter {
    file: File,
    /// The same event, off and not inherited. Without it the kernel may swap this thread's events
    /// with a child's copies, whose exec then uses up `enable_on_exec` for all later children.
    _anchor: Option<File>,
}

impl Counter {
    pub fn open(event: Event, target: Target) -> io::Result<Self> {
        let mut attributes = attributes_of(event);
        let (thread, cpu, anchor) = match target {
            Target::Children => {
                attributes.set_disabled(1);
                let anchor = open(attributes, 0, -1)?;
                // Our own copy stays off, since this thread never execs.
                attributes.set_enable_on_exec(1);
                (0, -1, Some(anchor))
            }
            Target::Thread(thread) => (thread, -1, None),
            Target::Cpu(cpu) => (-1, cpu, None),
        };
        attributes.set_inherit((thread >= 0).into());
        Ok(Self { file: open(attributes, thread, cpu)?, _anchor: anchor })
    }

    /// The sums over all that inherited the counter, whether they still run or not.
    pub fn read(&self) -> io::Result<Count> {
        let mut words = [[0; 8]; 3];
        (&self.file).read_exact(words.as_flattened_mut())?;
        let [value, enabled, running] = words.map(u64::from_ne_bytes);
        Ok(Count { value, enabled, running })
    }
}

fn attributes_of(event: Event) -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.read_format = (bindings::PERF_FORMAT_TOTAL_TIME_ENABLED
        | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING)
        .into();
    attributes.type_ = event.pmu;
    attributes.config = event.config[0];
    attributes.config1 = event.config[1];
    attributes.config2 = event.config[2];
    attributes.set_exclude_user((!event.user).into());
    attributes.set_exclude_kernel((!event.kernel).into());
    attributes.set_exclude_hv((!(event.user && event.kernel)).into());
    attributes
}

fn open(mut attributes: perf_event_attr, thread: i32, cpu: i32) -> io::Result<File> {
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is initialised, states its own size and holds no pointers.
    let descriptor = unsafe { perf_event_open(&mut attributes, thread, cpu, -1, flags) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}
