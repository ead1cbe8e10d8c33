//! Replaces the agent, so that for one call the program has its process to itself.

use std::os::fd::AsFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pagelab_pager_protocol::{Answer, Hello, Step};

use super::Space;
use crate::session::{Expected, new_ticket};
use crate::stop::{Context, Result, Stop};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

impl Space {
    /// Nothing can be evicted until the new agent runs, so the caller's own addresses, which are
    /// `held`, come in first.
    pub(super) fn relieve_agent(&mut self, held: [u64; 6]) -> Result {
        let _hold = self.run.clock.hold();
        self.make_room(2 * held.len() as u64 * crate::table::BLOCK)?;
        self.bring_in(held)?;
        self.settle();
        let (ticket, (sender, receiver)) = (new_ticket()?, channel());
        self.run.expected.lock().unwrap().insert(ticket, Expected::Agent(sender));
        self.agent.order(&[Step::Leave])?;
        self.agent.mailbox().answer(Answer::Done(ticket as i64));
        let channel = loop {
            match receiver.recv_timeout(BETWEEN_LOOKS) {
                Ok(channel) => break channel,
                Err(RecvTimeoutError::Timeout) if self.agent.is_memory_in_use() => {}
                Err(_) => return Err(Stop::Gone),
            }
        };
        channel.send(&[Hello { ticket }], &[self.agent.faults.0.as_fd()]).context("reach it")?;
        self.agent.channel = channel;
        Ok(())
    }
}
