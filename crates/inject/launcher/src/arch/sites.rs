//! Finds the `syscall` instructions that may map memory, and room for a jump at each.
//!
//! The instruction has two bytes and a jump five, so neighbours must move to a trampoline. The
//! decoder starts well before each candidate, by when it has fallen into step with the code.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};
use memchr::memmem;
use pagelab_frontend::SERVED_CALLS;

use super::entries::far_entries;
use super::trampoline::{JUMP_LEN, Site};
use crate::module::{Module, Segment};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// More than a short branch reaches, and than the decoder needs to fall into step.
const CONTEXT: usize = 320;
/// The most instructions before a `syscall` that are read for its number, or moved.
const LOOK_BACK: usize = 12;
/// No instruction further than this from its `syscall` is read or moved.
const REACH: u64 = 15 * LOOK_BACK as u64;

pub fn find_syscall(module: &Module) -> Option<u64> {
    let mut code = module.segments().filter(Segment::is_code);
    code.find_map(|segment| Some(segment.address + memmem::find(segment.bytes, &SYSCALL)? as u64))
}

/// The sites to patch, and the number of those that certainly matter but have no room.
pub fn find_sites(module: &Module) -> (Vec<Site>, usize) {
    let mut found = Vec::new();
    for segment in module.segments().filter(Segment::is_code) {
        let candidates = memmem::find_iter(segment.bytes, &SYSCALL);
        found.extend(candidates.filter_map(|offset| Neighbourhood::decode(&segment, offset)));
    }
    found.sort_by_key(Neighbourhood::address);
    let ranges: Vec<_> =
        found.iter().map(|it| it.address() - REACH..it.address() + REACH).collect();
    let mut entries = far_entries(module, &ranges);
    entries.extend(found.iter().flat_map(Neighbourhood::near_entries));

    let (mut sites, mut missed, mut free_from) = (Vec::new(), 0, 0);
    for each in found {
        let number = each.number(&entries);
        if !number.map_or_else(|| each.may_be_served(), |it| SERVED_CALLS.contains(&it)) {
            continue;
        }
        match each.room(&entries, free_from) {
            Some(moved) => {
                free_from = each.code[moved.end.max(each.at + 1) - 1].next_ip();
                sites.push(Site { moved: each.code[moved].to_vec(), syscall: each.address() });
            }
            None => missed += usize::from(number.is_some()),
        }
    }
    (sites, missed)
}

struct Neighbourhood {
    code: Vec<Instruction>,
    /// The index of the `syscall`.
    at: usize,
}

impl Neighbourhood {
    /// `None` if the bytes at `offset` are part of another instruction.
    fn decode(segment: &Segment, offset: usize) -> Option<Self> {
        let start = offset.saturating_sub(CONTEXT);
        let bytes = &segment.bytes[start..segment.bytes.len().min(offset + CONTEXT)];
        let ip = segment.address + start as u64;
        let code: Vec<_> =
            Decoder::with_ip(64, bytes, ip, DecoderOptions::NONE).into_iter().collect();
        let at = code.iter().position(|it| it.ip() == segment.address + offset as u64)?;
        Some(Self { code, at })
    }

    fn address(&self) -> u64 {
        self.code[self.at].ip()
    }

    fn near_entries(&self) -> impl Iterator<Item = u64> {
        self.code.iter().map(|it| match it.code() {
            Code::Endbr64 => it.ip(),
            _ => it.near_branch_target(),
        })
    }

    /// The instructions that certainly lead to the `syscall`, nearest first.
    fn approach(&self, entries: &HashSet<u64>) -> impl Iterator<Item = &Instruction> {
        let before = self.code[..self.at].iter().rev().take(LOOK_BACK);
        before.take_while(|it| !entries.contains(&it.next_ip()) && is_movable(it))
    }

    /// The call's number, if it is always the same.
    fn number(&self, entries: &HashSet<u64>) -> Option<i64> {
        let mut factory = InstructionInfoFactory::new();
        let source = self.approach(entries).find(|instruction| {
            factory.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == Register::RAX && used.access() != OpAccess::Read
            })
        })?;
        let is_whole = matches!(source.op0_register(), Register::EAX | Register::RAX);
        match source.mnemonic() {
            Mnemonic::Mov if is_whole => source.try_immediate(1).ok().map(|number| number as i64),
            Mnemonic::Xor if is_whole && source.op0_register() == source.op1_register() => Some(0),
            _ => None,
        }
    }

    /// For a call whose number varies.
    fn may_be_served(&self) -> bool {
        // Hand-written assembly keeps tables among its code, and a patch would corrupt them.
        let around = &self.code[self.at.saturating_sub(24)..self.code.len().min(self.at + 8)];
        // musl and glibc cancel a thread by where it is, so their cancellation point must stay
        // whole. No mapping call uses it, and it alone saves r11 just before the call.
        let is_cancellation_point = self.code[..self.at].last().is_some_and(|last| {
            last.op0_kind() == OpKind::Memory && last.op1_register() == Register::R11
        });
        !is_cancellation_point && !around.iter().any(is_unlike_compiled_code)
    }

    /// The instructions to move. Nothing may enter them but at the first.
    fn room(&self, entries: &HashSet<u64>, free_from: u64) -> Option<Range<usize>> {
        let usable = self.approach(entries).take_while(|it| it.ip() >= free_from).count();
        let starts = || (self.at - usable..self.at).rev();
        let len = |range: &Range<usize>| {
            self.code[range.clone()].iter().map(Instruction::len).sum::<usize>()
        };
        // A jump that fits in one instruction is safe even from an entry that was not found.
        let single = starts().find(|start| self.code[*start].len() >= JUMP_LEN);
        let before = single.or_else(|| starts().find(|start| len(&(*start..self.at)) >= JUMP_LEN));
        if let Some(start) = before {
            return Some(start..self.at);
        }
        let after = self.code[self.at + 1..].iter();
        let after = after.take_while(|it| !entries.contains(&it.ip()) && is_movable(it)).take(3);
        let ends = self.at + 1..=self.at + 1 + after.count();
        let mut choices = ends.map(|end| self.at - usable..end);
        choices.find(|moved| len(moved) >= JUMP_LEN).filter(|_| self.address() >= free_from)
    }
}

/// Padding is not: a function that only a pointer names may begin behind it.
fn is_movable(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        && !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Hlt)
}

/// About a third of random bytes decode to one of these.
fn is_unlike_compiled_code(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_odd = matches!(
        instruction.mnemonic(),
        Retf | Iretd
            | Int
            | Int1
            | Enter
            | Lahf
            | Sahf
            | Cmc
            | Clc
            | Stc
            | Std
            | Wait
            | Xlatb
            | Loop
            | Loope
            | Loopne
            | Jrcxz
            | Lodsb
            | Lodsd
            | Scasd
            | Cmpsd
            | Pushfq
            | Popfq
            | Rcl
            | Rcr
    );
    let is_x87 = instruction.cpuid_features().contains(&iced_x86::CpuidFeature::FPU);
    is_odd
        || is_x87
        || instruction.is_invalid()
        || instruction.is_privileged() && instruction.mnemonic() != Hlt
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0x40_1000;

    /// The offsets of the moved instructions of each site, and the count of missed ones.
    fn moved(code: &[u8]) -> (Vec<Vec<u64>>, usize) {
        let (sites, missed) = find_sites(&Module::of_code(BASE, &[code, &[0xcc; 16]].concat()));
        let offsets = |site: &Site| site.moved.iter().map(|it| it.ip() - BASE).collect();
        (sites.iter().map(offsets).collect(), missed)
    }

    #[test]
    fn only_calls_that_matter_are_patched() {
        let call = |number| [0xb8, number, 0, 0, 0, 0x0f, 0x05, 0xc3];
        assert_eq!(moved(&[call(1), call(9), call(15)].concat()), (vec![vec![8]], 0));
    }

    #[test]
    fn bytes_inside_another_instruction_are_left_alone() {
        // mov eax, 9; mov ecx, 0x50f
        assert_eq!(moved(&[0xb8, 9, 0, 0, 0, 0xb9, 0x0f, 0x05, 0, 0, 0xc3]), (vec![], 0));
    }

    #[test]
    fn short_instructions_move_together() {
        // mov rax, rdi; mov rdi, rsi; mov rsi, rdx; syscall; ret
        let code = [0x48, 0x89, 0xf8, 0x48, 0x89, 0xf7, 0x48, 0x89, 0xd6, 0x0f, 0x05, 0xc3];
        assert_eq!(moved(&code), (vec![vec![3, 6]], 0));
    }

    #[test]
    fn a_branch_target_is_never_covered() {
        // mov eax, 9; again: syscall; cmp rax, -4; je again; ret
        let code = [0xb8, 9, 0, 0, 0, 0x0f, 0x05, 0x48, 0x83, 0xf8, 0xfc, 0x74, 0xf8, 0xc3];
        assert_eq!(moved(&code), (vec![vec![5, 7]], 0));
    }

    #[test]
    fn tables_among_code_are_left_alone() {
        let mut state = 1u64;
        let mut random = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 56) as u8
        };
        let mut table: Vec<u8> = (0..2_000_000).map(|_| random()).collect();
        table.chunks_exact_mut(1000).for_each(|chunk| chunk[500..502].copy_from_slice(&SYSCALL));
        // Real tables of this size hold some thirty such pairs, not two thousand.
        assert!(moved(&table).0.len() <= 2, "{}", moved(&table).0.len());
    }
}
