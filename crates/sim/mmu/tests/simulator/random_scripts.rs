//! Random programs. Most of what they do falls in one small arena, so that it interacts.

use pagelab_trace::{AccessKind, Notice, slot_of};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::script::*;

/// Its middle is a boundary at each of four levels of the page table.
pub const ARENA: u64 = ORIGIN - 2 * M2;
pub const ARENA_LEN: u64 = 4 * M2;
const KERNEL: u64 = 0xffff_ffff_ff60_0000;
const MOST_PROCESSES: u32 = 5;

#[derive(Clone, Debug)]
enum Action {
    Steps(Vec<Step>),
    Fork { borrows: bool },
    Switch(Index),
    Exit,
}

fn arena_addresses() -> impl Strategy<Value = u64> {
    let page = prop_oneof![
        2 => (0..4u64).prop_map(|region| region * 512),
        6 => (1..4u64, 0..40u64).prop_map(|(region, page)| region * 512 + page - 16),
        1 => 0..ARENA_LEN / K4,
    ];
    page.prop_map(|page| ARENA + page * K4)
}

fn lengths() -> impl Strategy<Value = u64> {
    let pages = prop_oneof![5 => 1..24u64, 2 => select(&[16, 32, 512, 1024][..]), 1 => 1..1100u64];
    (pages, select(&[0, 100][..])).prop_map(|(pages, short)| pages * K4 - short)
}

/// The nearest address below whose granule has the same slot.
fn collider(address: u64, granule: u64) -> u64 {
    let slot = slot_of(address / granule);
    (0..address / granule).rev().find(|other| slot_of(*other) == slot).unwrap() * granule
}

fn addresses() -> impl Strategy<Value = u64> {
    let far = (select(&[G1, 3 * G1, 512 * G1, 1 << 50][..]), 1..4u64, 0..4u64);
    prop_oneof![
        12 => (arena_addresses(), 0..K4).prop_map(|(page, offset)| page + offset),
        1 => far.prop_map(|(unit, count, page)| ORIGIN + unit * count + page * K4),
        1 => (0..4u64).prop_map(|page| KERNEL + page * K4),
    ]
}

fn kinds() -> impl Strategy<Value = AccessKind> {
    use AccessKind::*;
    select(&[Load, Load, Store, Store, Fetch][..])
}

fn sweeps() -> impl Strategy<Value = Vec<Step>> {
    let counts = prop_oneof![12 => 1..40u64, 1 => 500..560u64];
    let strides = select(&[K4, K4, K4, K4, 2 * K4, 5 * K4, K4 / 4][..]);
    (arena_addresses(), counts, strides, kinds(), any::<bool>()).prop_map(
        |(start, count, stride, kind, is_downward)| {
            let nth = |index| start + stride * if is_downward { count - 1 - index } else { index };
            (0..count).map(|index| Step::Touch(kind, nth(index))).collect()
        },
    )
}

/// Repeats among a few addresses, which is what the fast paths are for.
fn loops() -> impl Strategy<Value = Vec<Step>> {
    let turns = prop::collection::vec((any::<Index>(), kinds()), 1..50);
    (prop::collection::vec(addresses(), 1..8), select(&[None, Some(K4), Some(64)][..]), turns)
        .prop_map(|(mut addresses, granule, turns)| {
            addresses.extend(granule.map(|granule| collider(addresses[0], granule)));
            turns.iter().map(|(index, kind)| Step::Touch(*kind, *index.get(&addresses))).collect()
        })
}

fn calls() -> impl Strategy<Value = Notice> {
    let places = || prop_oneof![30 => arena_addresses(), 1 => Just(KERNEL)];
    let spans = move || (places(), lengths());
    let prots = || select(&[READ_WRITE, READ_WRITE, READ_WRITE, READ, 0][..]);
    let flags = select(&[ANONYMOUS, ANONYMOUS, ANONYMOUS, ANONYMOUS, FILE, SHARED, STACK][..]);
    let remap = |((address, len), (target, new_len)): ((u64, u64), (u64, u64))| {
        // Linux never moves a mapping onto itself.
        let overlaps = target < address + len && address < target + new_len;
        Notice::Remap {
            address,
            len,
            new_address: if overlaps { address } else { target },
            new_len,
        }
    };
    prop_oneof![
        4 => (spans(), prots(), flags)
            .prop_map(|((address, len), prot, flags)| Notice::Map { address, len, prot, flags }),
        2 => spans().prop_map(|(address, len)| Notice::Unmap { address, len }),
        2 => (spans(), prots())
            .prop_map(|((address, len), prot)| Notice::Protect { address, len, prot }),
        2 => (spans(), select(&[DONTNEED, DONTNEED, 14][..]))
            .prop_map(|((address, len), advice)| Notice::Advise { address, len, advice }),
        2 => (spans(), spans()).prop_map(remap),
        2 => (arena_addresses(), 0..2u64)
            .prop_map(|(page, offset)| Notice::Break { address: page + offset }),
        4 => (1..5u64).prop_map(|id| Notice::Thread { id, stack_start: 0, stack_end: 0 }),
        1 => (1..5u64).prop_map(|id| Notice::ThreadEnd { id }),
    ]
}

/// Shared memory or a file, which other mappings may show too.
fn objects() -> impl Strategy<Value = Vec<Step>> {
    let (flags, offsets) = (select(&[SHARED, FILE][..]), select(&[0, K4, M2][..]));
    (arena_addresses(), lengths(), flags, 0..3u64, offsets).prop_map(
        |(address, len, flags, id, offset)| {
            let map = Notice::Map { address, len, prot: READ_WRITE, flags };
            vec![Step::Call(map), Step::Call(Notice::Object { address, len, id, offset })]
        },
    )
}

fn perform(actions: Vec<Action>, most_processes: u32) -> Script {
    let (mut steps, mut alive, mut running, mut made) = (Vec::new(), vec![0], 0, 1);
    for action in actions {
        match action {
            Action::Steps(more) => steps.extend(more),
            Action::Fork { borrows } if made < most_processes => {
                let (pid, parent) = (made.into(), u64::from(running));
                steps.extend([
                    Step::Call(Notice::Fork { number: pid, borrows }),
                    Step::Switch(made),
                    Step::Call(Notice::Start { pid, parent, fork: pid }),
                ]);
                alive.push(made);
                (running, made) = (made, made + 1);
            }
            Action::Switch(index) => {
                running = *index.get(&alive);
                steps.push(Step::Switch(running));
            }
            Action::Exit if alive.len() > 1 => {
                alive.retain(|space| *space != running);
                running = alive[0];
                steps.extend([Step::Exit, Step::Switch(running)]);
            }
            Action::Fork { .. } | Action::Exit => {}
        }
    }
    Script(steps)
}

fn scripts_of(most_processes: u32) -> impl Strategy<Value = Script> {
    let action = prop_oneof![
        10 => sweeps().prop_map(Action::Steps),
        14 => loops().prop_map(Action::Steps),
        16 => calls().prop_map(|notice| Action::Steps(vec![Step::Call(notice)])),
        3 => objects().prop_map(Action::Steps),
        1 => prop::bool::weighted(0.2).prop_map(|borrows| Action::Fork { borrows }),
        4 => any::<Index>().prop_map(Action::Switch),
        1 => Just(Action::Exit),
    ];
    let heaps = select(&[0, 20 * K4, M2 + 7 * K4, 2 * M2 + K4, ARENA_LEN, ARENA_LEN][..]);
    (heaps, prop::collection::vec(action, 1..70)).prop_map(move |(len, mut actions)| {
        let heap = Notice::Map { address: ARENA, len, prot: READ_WRITE, flags: ANONYMOUS };
        actions.insert(0, Action::Steps(vec![Step::Call(heap)]));
        perform(actions, most_processes)
    })
}

pub fn scripts() -> impl Strategy<Value = Script> {
    scripts_of(MOST_PROCESSES)
}

pub fn single_process_scripts() -> impl Strategy<Value = Script> {
    scripts_of(1)
}
