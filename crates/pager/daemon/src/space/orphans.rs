//! A vfork child has its parent's memory until it execs, even if the parent ends first.

use std::collections::HashSet;
use std::time::Duration;

use pagelab_pool::{PAGE, Span};

use super::Space;
use crate::stop::{Context, Result, Stop};
use crate::table::{BLOCK, Usage, round_down};

const LONGEST_PAUSE_MS: i64 = 64;
const LOST: &str = "a process ended while the pager was moving a page that its vfork child then \
    needed; have it wait for its children, or raise --cap";

impl Space {
    /// Keeps the userfaultfd, without which evicted pages read as zeros, until nobody has the
    /// memory. Nothing can be evicted without the agent, so this is outside the cap.
    pub fn serve_orphans(&mut self) -> Result {
        self.agent.dismiss();
        self.run.budget.leave(&self.agent.member);
        let before = self.settled;
        self.settled = Usage { touched: before.touched - before.resident, resident: 0, ..before };
        self.run.settle(Some(&self.agent.member), before, self.settled);

        let (mut pause, mut doubted) = (1, HashSet::new());
        while self.agent.is_memory_in_use() {
            if self.run.is_ending() {
                std::thread::sleep(Duration::from_millis(LONGEST_PAUSE_MS as u64));
                continue;
            }
            let Some(fault) = self.agent.waiting.pop_front() else {
                self.agent.wait_for_faults(pause)?;
                pause = (2 * pause).min(LONGEST_PAUSE_MS);
                continue;
            };
            let (page, block) = (Span::at(fault.page, PAGE), round_down(fault.page, BLOCK));
            if !self.memory.is_any_paged(page) || self.leaving.iter().any(|it| it.overlaps(page)) {
                // One of the parent's dying threads does not come back.
                if !doubted.insert(fault) {
                    return Err(Stop::Failed(LOST.into()));
                }
            } else if self.memory.table.is_resident(block) {
                self.fill_with_zeros(fault.page)?;
            } else {
                self.load(Span::at(block, BLOCK))?;
            }
            self.agent.faults.wake(page).context("wake a thread")?;
        }
        Ok(())
    }
}
