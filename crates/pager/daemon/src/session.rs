//! Serves one process, from its hello to its end.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;

use pagelab_pager_protocol::channel::Channel;
use pagelab_pager_protocol::{BUFFER, Faults, Hello, Ready, SHARED, Welcome};
use pagelab_pool::PAGE;
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::agent::{Agent, mailbox};
use crate::budget::Member;
use crate::events::refusal;
use crate::host::Process;
use crate::loans;
use crate::run::Run;
use crate::shared::{self, SharedMemory};
use crate::space::{Inheritance, Space};
use crate::stop::{Context, Result, Stop};

const GREETING: &str = "greet a process";

pub fn serve(run: &'static Run, channel: Channel) -> Result {
    let inheritance = match hear_hello(run, &channel)? {
        Some(Expected::Agent(session)) => return session.send(channel).map_err(|_| Stop::Gone),
        Some(Expected::Child(inheritance)) => Some(*inheritance),
        None => None,
    };
    let file = shared::file("pagelab-pager".as_ref(), SHARED.len())?;
    let shared = Arc::new(SharedMemory::map(&file, 0, PAGE)?);
    let buffer = SharedMemory::map(&file, BUFFER.start - SHARED.start, PAGE)?;
    let (faults, process) = welcome(run, &channel, file, inheritance.as_ref())?;
    let member = Arc::new(Member::new(process)?);
    let agent = Agent::new(faults, channel, shared.clone(), buffer, member.clone(), &run.clock);
    let mut space = Space::new(run, agent, inheritance)?;
    if run.is_ending() {
        return Err(Stop::Gone);
    }

    // One thread cannot sleep on both a futex and descriptors.
    let has_ended = Arc::new(AtomicBool::new(false));
    let relayed = (shared.clone(), has_ended.clone());
    run.spawn(move || {
        let ((shared, has_ended), mut rings) = (relayed, 0);
        while !has_ended.load(SeqCst) {
            rings = mailbox(&shared).wait_for_ring(rings);
            member.ring();
        }
        Ok(())
    });
    // While the channel is open, so that the cause is known before the process dies of it.
    run.note(space.serve());
    has_ended.store(true, SeqCst);
    mailbox(&shared).ring();
    run.note(space.serve_orphans());
    Ok(())
}

/// Who holds a ticket.
pub enum Expected {
    Child(Box<Inheritance>),
    /// The next one of a process that is already being served.
    Agent(Sender<Channel>),
}

pub fn new_ticket() -> Result<u64> {
    let mut ticket = [0; 8];
    getrandom(&mut ticket, GetRandomFlags::empty()).context("make a ticket")?;
    Ok(u64::from_ne_bytes(ticket))
}

/// None after an exec.
fn hear_hello(run: &Run, channel: &Channel) -> Result<Option<Expected>> {
    let mut hello = [Hello { ticket: 0 }];
    // SAFETY: a hello is an integer.
    unsafe { channel.receive(&mut hello) }.map_err(|_| Stop::Gone)?;
    match hello[0].ticket {
        key if key == run.settings.key => Ok(None),
        ticket => run.expected.lock().unwrap().remove(&ticket).map(Some).ok_or(Stop::Gone),
    }
}

fn welcome(
    run: &'static Run,
    channel: &Channel,
    shared: OwnedFd,
    inheritance: Option<&Inheritance>,
) -> Result<(Faults, Process)> {
    let inherited = inheritance.and_then(Inheritance::faults);
    // A process that has given up its privileges could not open it.
    let device = inherited.is_none().then(Faults::device).and_then(|it| it.ok());
    let welcome = Welcome {
        smallest_mapping: run.settings.smallest_mapping,
        access: run.access,
        uses_move: run.features.has_move,
        has_clocks: run.settings.clocks,
        has_filter: run.has_filter.load(SeqCst),
        has_referencing_mount: run.has_referencing_mount,
        encloses_device: device.is_some(),
    };
    let third = inherited.as_ref().or(device.as_ref()).map(AsFd::as_fd);
    let files = [Some(shared.as_fd()), Some(run.clock.file()), third];
    channel.send(&[welcome], &Vec::from_iter(files.into_iter().flatten())).context(GREETING)?;

    let mut ready = [Ready { errno: 0 }];
    // SAFETY: the message is an integer.
    let (_, enclosures) = unsafe { channel.receive(&mut ready) }.context(GREETING)?;
    if ready[0].errno != 0 {
        return Err(refusal(Errno::from_raw_os_error(ready[0].errno), run.access));
    }
    let ([Some(faults), listener, _], Some(sender)) = (enclosures.files, enclosures.sender) else {
        return Err(Errno::MFILE).context(GREETING);
    };
    if let Some(listener) = listener.map(Arc::new) {
        run.listeners.lock().unwrap().push(listener.clone());
        run.spawn(move || loans::serve(run, &listener));
    }
    run.has_filter.store(true, SeqCst);
    let faults = Faults(faults);
    if inherited.is_none() {
        run.features.enable(&faults)?;
    }
    Ok((faults, Process::open(sender.pid)?))
}
