//! What the tracer keeps for one thread. A later thread takes it over, translations and all.

use alloc::boxed::Box;

use pagelab_events::words::instructions_of;
use pagelab_pool::Span;

use crate::allocations::Pending;
use crate::arch::{self, COUNT_LIMIT, Context, Decoder, EXTRA_SHIFT, JUMP_LEN, ROOM_UNIT, Refusal};
use crate::cache::{CACHE_LEN, Cache, Mode, Reason};
use crate::code::Code;
use crate::schedule::{Phase, Schedule};
use crate::{OWN, map_own};

const MIB: u64 = 1 << 20;
const FIRST_REGION: u64 = OWN.start + (16 << 30);
const REGION_LEN: u64 = 256 * MIB;
/// Where the parts of a region start. The words come first: translated code takes them for full
/// once the third byte of its cursor is not zero.
const CONTEXT: u64 = MIB;
const STACK_TOP: u64 = 2 * MIB;
const CACHE: u64 = 2 * MIB;

pub enum Tenant {
    None,
    /// A new thread or a `vfork` child is about to use it.
    Expected,
    Thread(u64, Box<Schedule>),
}

pub struct Thread {
    pub tenant: Tenant,
    pub context: &'static mut Context,
    pub cache: Cache,
    region: u64,
    /// That of the process's code, when the cache was last cleared.
    edition: u64,
    /// What the thread's code runs in, or ran in when it came to the dispatcher.
    mode: Option<Mode>,
    /// What the context's count was set to.
    count_start: u64,
    was_full: bool,
    /// It has met the program's own use of x87 since its words or its count were last full.
    uses_x87: bool,
    /// The number of the burst that it is measuring, or has measured last.
    pub burst: u64,
    pub pending: Option<Pending>,
}

impl Thread {
    pub fn new(index: usize) -> Option<Self> {
        let region = FIRST_REGION + index as u64 * REGION_LEN;
        let span = Some(Span::at(region, CACHE + CACHE_LEN)).filter(|it| OWN.contains(*it))?;
        map_own(span, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
        // SAFETY: the region is new, and zeros are a valid context.
        let context = unsafe { &mut *((region + CONTEXT) as *mut Context) };
        context.prepare();
        context.cursor = region;
        // SAFETY: this part of the region is for the cache alone.
        let cache = unsafe { Cache::new(region + CACHE, context, region + STACK_TOP, index) };
        let (tenant, mode) = (Tenant::None, None);
        Some(Self {
            tenant,
            context,
            cache,
            region,
            edition: 0,
            mode,
            count_start: 0,
            was_full: false,
            uses_x87: false,
            burst: 0,
            pending: None,
        })
    }

    pub fn id(&self) -> Option<u64> {
        if let Tenant::Thread(id, _) = self.tenant { Some(id) } else { None }
    }

    pub fn schedule(&mut self) -> Option<&mut Schedule> {
        if let Tenant::Thread(_, schedule) = &mut self.tenant { Some(schedule) } else { None }
    }

    pub fn phase(&self) -> Phase {
        if let Tenant::Thread(_, schedule) = &self.tenant { schedule.phase } else { Phase::Native }
    }

    /// They stay as they are until the thread runs translated code again. With them come the
    /// instructions that were counted meanwhile, which the words do not tell.
    pub fn take_words(&mut self) -> (&'static [u64], u64) {
        if self.mode.is_some_and(Mode::uses_mmx) {
            self.context.take_mmx(None);
        }
        let len = (core::mem::replace(&mut self.context.cursor, self.region) - self.region) / 8;
        // SAFETY: translated code has written so many words.
        let words = unsafe { core::slice::from_raw_parts(self.region as *const u64, len as usize) };
        let tallied = self.context.take_tallies();
        let mut count = core::mem::take(&mut self.context.count) + tallied;
        self.was_full = count >= COUNT_LIMIT && self.mode.is_some_and(Mode::has_limit_in_mmx);
        count -= core::mem::take(&mut self.count_start);
        let counted = count % (1 << EXTRA_SHIFT);
        if let Some(schedule) = self.schedule().filter(|it| it.left < u64::MAX) {
            if schedule.phase == Phase::WarmingUp {
                schedule.warm_up.note(words);
            }
            schedule.count.has_slow_blocks |= tallied > 0;
            let told = || words.iter().map(|word| instructions_of(*word)).sum::<u32>().into();
            schedule.note_work(if counted > 0 { counted } else { told() }, count >> EXTRA_SHIFT);
        }
        (words, counted)
    }

    /// Puts the program's own state into a signal's frame. False if it has that already.
    pub fn recover(&mut self, frame: &mut libc::ucontext_t) -> bool {
        let Some(point) = self.cache.point_at(arch::interrupted_at(frame)) else { return false };
        self.cache.take_exit(self.context);
        let address = if point.address == 0 { self.context.target } else { point.address };
        self.context.correct(frame, &point, address);
        if self.mode.take().is_some_and(Mode::uses_mmx) {
            self.context.take_mmx(Some(frame));
        }
        true
    }

    /// For a thread that does not go on where the dispatcher sends it.
    pub fn leave_translations(&mut self) {
        (self.mode, self.count_start, self.context.count) = (None, 0, 0);
    }

    /// Chooses where the thread goes for its context's `target`. False if it cannot be followed.
    pub fn go_on(&mut self, mut reason: Reason, code: &mut Code, decoder: &mut Decoder) -> bool {
        if self.was_full && reason == Reason::Search {
            // The table may well have the address: at the limit, every search fails.
            reason = Reason::Full;
        }
        self.uses_x87 = self.uses_x87 && reason != Reason::Full || reason == Reason::UsesX87;
        self.enter(reason, code, decoder)
    }

    fn enter(&mut self, mut reason: Reason, code: &mut Code, decoder: &mut Decoder) -> bool {
        let (target, before) = (self.context.target, self.mode.take());
        self.context.next = target;
        let left = self.schedule().map_or(0, |it| it.left.clamp(1, 1 << 32));
        let (in_mmx, otherwise, count_start) = match self.phase() {
            Phase::Native => return true,
            Phase::Counting => (Mode::CountInMmx, Mode::CountInMemory, 0),
            Phase::Skipping | Phase::Displacing => {
                (Mode::SkipInMmx, Mode::SkipInMemory, COUNT_LIMIT - left)
            }
            _ if code.modules.is_some() => (Mode::Record, Mode::Record, 0),
            _ => {
                let room = left.div_ceil(ROOM_UNIT as u64).min(COUNT_LIMIT >> EXTRA_SHIFT);
                (Mode::RecordInMmx, Mode::Record, COUNT_LIMIT - (room << EXTRA_SHIFT))
            }
        };
        let is_lent = in_mmx.uses_mmx() && !self.uses_x87 && self.context.lend_mmx(count_start);
        let mode = if is_lent { in_mmx } else { otherwise };
        if self.edition != code.edition || self.cache.is_full() {
            self.cache.clear();
            (self.edition, reason) = (code.edition, Reason::Full);
        }
        // What the thread has left belongs to another mode.
        if before != Some(mode) {
            reason = Reason::Full;
        }
        match self.translation(reason, mode, code, decoder) {
            Ok(next) => {
                (self.context.next, self.mode, self.count_start) = (next, Some(mode), count_start);
                self.context.count = if mode.uses_mmx() { 0 } else { count_start };
            }
            Err(Refusal::Untranslatable) => return false,
            Err(Refusal::UsesX87) => {
                self.uses_x87 = true;
                return self.enter(Reason::Full, code, decoder);
            }
        }
        true
    }

    fn translation(
        &mut self,
        mut reason: Reason,
        mode: Mode,
        code: &mut Code,
        decoder: &mut Decoder,
    ) -> Result<u64, Refusal> {
        let (cache, target) = (&mut self.cache, self.context.target);
        if let Reason::SystemCall { plain } = reason {
            return Ok(plain);
        }
        let (span, origin) = code.from(target).ok_or(Refusal::Untranslatable)?;
        // No branch is to find an allocator's copy, so that each call comes to the dispatcher.
        let key = match reason {
            _ if code.is_allocator(target) => !target,
            Reason::Unlinked { near, .. } | Reason::Changed { near } => target | near,
            _ => target,
        };
        let known = cache.find(key, mode).filter(|_| !matches!(reason, Reason::Changed { .. }));
        if key == !target {
            reason = Reason::Full;
        }
        let start = match known {
            Some(start) if reason == Reason::Search => {
                cache.admit(self.context, target, mode);
                cache.code.jump(start);
                start
            }
            Some(start) => start,
            None => {
                // SAFETY: the range is mapped and readable, and ends where a mapping does.
                unsafe { decoder.read(span) };
                arch::require_translatable(decoder, mode)?;
                if mode.records() {
                    // SAFETY: as above.
                    unsafe { arch::mark_independent_loads(decoder, span) };
                }
                if reason == Reason::Search {
                    cache.admit(self.context, target, mode);
                }
                arch::translate(cache, key, self.context, decoder, mode, origin)
            }
        };
        // Unless the block has taken the jump's place.
        if let Reason::Unlinked { end, .. } = reason
            && start != end - JUMP_LEN
        {
            cache.assembler_at(end - 4).distance_to(start);
        }
        Ok(start)
    }
}
