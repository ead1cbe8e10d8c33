//! What must hold between runs, where the model has nothing to say or could share a mistake.

use pagelab_mmu::{
    Counts, CurvePoint, Error, Geometry, Interval, Judge, MissBatch, Outcome, Replacement, Replay,
    Serves, TlbSpec, Variant, Verdicts,
};
use pagelab_trace::{AccessKind, Detail, Notice};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::random_scripts::{scripts, single_process_scripts};
use crate::random_setups::{described, setups, setups_of, small_caches};
use crate::script::*;
use crate::setup::{Setup, l1_misses};
use crate::times;

struct Agreeing;

impl Judge for Agreeing {
    fn judge(&mut self, batch: MissBatch) -> Result<Verdicts, Error> {
        Ok(Verdicts { served: batch.l2_hit, ..Verdicts::default() })
    }

    fn invalidate(&mut self, _process: u32, _start: u64, _end: u64) -> Result<(), Error> {
        Ok(())
    }
}

fn replay(variants: Vec<Variant>, script: &Script, detail: Detail, threads: usize) -> Vec<Outcome> {
    let replay = Replay::new(variants, detail, threads).unwrap();
    replay.run(script.trace(detail), None, Interval::default(), || Ok(())).unwrap().outcomes
}

/// Memory never runs out, and the caches evict at either level of detail.
fn roomy(setups: impl Strategy<Value = Setup>) -> impl Strategy<Value = Setup> {
    (setups, small_caches()).prop_map(|(mut setup, caches)| {
        (setup.memory.contiguous, setup.memory.refills) = (None, true);
        setup.machine.caches = caches;
        setup
    })
}

/// Linux refuses a move that mixes shared and private pages. Fixed and allocated pages differ on it.
fn possible_scripts() -> impl Strategy<Value = Script> {
    scripts().prop_map(|mut script| {
        let is_shared = |it: &Step| matches!(it, Step::Call(Notice::Map { flags: SHARED, .. }));
        let is_fork = |it: &Step| matches!(it, Step::Call(Notice::Fork { .. }));
        if script.0.iter().any(is_shared) && script.0.iter().any(is_fork) {
            script.0.retain(|it| !matches!(it, Step::Call(Notice::Remap { .. })));
        }
        script
    })
}

fn on_4k_pages(setup: &Setup) -> Setup {
    Setup { design: "mosaic", options: json!({}), ..setup.clone() }
}

fn additive(outcome: &Outcome) -> Vec<u64> {
    let of = |it: Counts| [it.l2_hits, it.walks, it.walk_refs, it.walk_cycles, it.cold_misses];
    [&of(outcome.data)[..], &of(outcome.fetches), &[outcome.memory.faults, outcome.shootdowns]]
        .concat()
}

proptest! {
    #![proptest_config(times(80))]

    #[test]
    fn a_judge_that_agrees_changes_nothing(setup in roomy(setups()), script in scripts()) {
        prop_assume!(!described(setup.design).needs.caches);
        let judged = Variant { judge: Some(Box::new(Agreeing)), ..setup.variant() };
        prop_assert_eq!(replay(vec![judged], &script, setup.detail, 1), [setup.run(&script)]);
    }

    #[test]
    fn neither_company_nor_threads_change_a_row(
        setups in prop::collection::vec(roomy(setups()), 2..4), script in scripts(), threads in 1..=2usize,
    ) {
        let detail = setups[0].detail;
        let together = replay(setups.iter().map(Setup::variant).collect(), &script, detail, threads);
        let alone = setups.into_iter().map(|setup| Setup { detail, ..setup }.run(&script));
        prop_assert_eq!(together, alone.collect::<Vec<_>>());
    }

    #[test]
    fn rows_that_share_their_l1_count_as_each_does_alone(
        first in roomy(setups()), others in prop::collection::vec(roomy(setups()), 1..4),
        script in scripts(), threads in 1..=2usize,
    ) {
        let alike = |other: Setup| {
            let (own, mut alike) = (other.machine, first.clone());
            (alike.machine.l2_tlb, alike.machine.caches) = (own.l2_tlb, own.caches);
            let is_plain = |design| !described(design).allocates && !described(design).needs.native_walks;
            if is_plain(first.design) && is_plain(other.design) {
                (alike.design, alike.options) = (other.design, other.options);
            }
            alike
        };
        let rows = Vec::from_iter(others.into_iter().map(alike).chain([first.clone()]));
        let together = replay(rows.iter().map(Setup::variant).collect(), &script, first.detail, threads);
        prop_assert_eq!(together, Vec::from_iter(rows.iter().map(|it| it.run(&script))));
    }

    #[test]
    fn misses_alone_are_counted_alike(setup in roomy(setups()), script in scripts()) {
        let quick = Variant { curve: Some(CurvePoint::L2(1.0)), ..setup.variant() };
        let [quick, full] = [replay(vec![quick], &script, setup.detail, 1).remove(0), setup.run(&script)];
        prop_assert_eq!([quick.data.l2_hits, quick.data.walks], [full.data.l2_hits, full.data.walks]);
    }

    #[test]
    fn each_size_of_an_l1_curve_misses_as_it_does_alone(
        mut setup in roomy(setups()), script in scripts(), is_uneven in prop::bool::weighted(0.15),
        sibling in prop::option::weighted(0.2, single_process_scripts()), warmup in 0..300u64,
    ) {
        // TPS and CoLT add arrays, which `alone` could not scale.
        prop_assume!(!["tps", "colt"].contains(&setup.design));
        if is_uneven {
            let for_stores = TlbSpec { serves: Serves::Stores, ..setup.machine.l1_tlb[0].clone() };
            setup.machine.l1_tlb.push(for_stores);
        }
        let sibling = sibling.map(|it| it.load(0..900));
        let misses = |variants: Vec<Variant>| {
            let beside = |it| Variant { has_sibling: sibling.is_some(), ..it };
            let replay = Replay::new(variants.into_iter().map(beside).collect(), setup.detail, 1);
            let [trace, sibling] = [Some(&script), sibling.as_ref()].map(|it| it.map(|it| it.trace(setup.detail)));
            let interval = Interval { warmup, ..Interval::default() };
            let outcomes = replay.unwrap().run(trace.unwrap(), sibling, interval, || Ok(())).unwrap().outcomes;
            Vec::from_iter(outcomes.iter().map(|it| it.data.l2_hits + it.data.walks))
        };
        let factors = [1, 2, 3, 8];
        let point = |it| Variant { curve: Some(CurvePoint::L1(it as f64)), ..setup.variant() };
        let alone = |factor: usize| {
            let mut variant = setup.variant();
            for Geometry { entries, ways } in variant.machine.l1_tlb.iter_mut().map(|it| &mut it.geometry) {
                *ways *= if entries == ways { factor } else { 1 };
                *entries *= factor;
            }
            variant
        };
        prop_assert_eq!(misses(factors.map(point).into()), misses(factors.map(alone).into()));
    }

    #[test]
    fn where_blocks_end_changes_nothing(
        setup in roomy(setups()), script in single_process_scripts(), every in 1..60usize,
    ) {
        let cut = script.0.chunks(every).flat_map(|steps| [steps, &[Step::Switch(0)]].concat());
        let mut outcomes = [setup.run(&Script(cut.collect())), setup.run(&script)];
        // Each block records its first access even if that is a repeat, which hits the first cache.
        outcomes.iter_mut().for_each(|it| it.data_refs_by_level[0] = 0);
        prop_assert_eq!(&outcomes[0], &outcomes[1]);
    }

    #[test]
    fn the_parts_of_a_run_add_up(
        setup in roomy(setups()), script in single_process_scripts(), at in any::<Index>(),
    ) {
        let (before, after) = script.0.split_at(at.index(script.0.len()));
        let first = Script(before.into()).load([0]).call(Notice::End);
        let (count, script) = (first.accesses(), Script([&first.0, after].concat()));
        let run = |skip, warmup, limit| {
            setup.simulate(&script, Interval { skip, warmup, limit }).unwrap().outcomes.remove(0)
        };
        let (head, tail) = (run(0, 0, Some(count)), run(0, count, None));
        let sums = additive(&head).into_iter().zip(additive(&tail)).map(|(a, b)| a + b);
        prop_assert_eq!(sums.collect::<Vec<_>>(), additive(&setup.run(&script)));
        let skipped = run(count, 0, None);
        let is_lru = setup.machine.l1_tlb.iter().all(|it| it.replacement == Replacement::Lru);
        prop_assert!(!is_lru || l1_misses(skipped.data) >= l1_misses(tail.data));
        prop_assert_eq!(skipped.memory, tail.memory);
    }

    #[test]
    fn the_profile_and_the_levels_add_up(setup in roomy(setups()), script in scripts()) {
        let profiled = Variant { profile: true, ..setup.variant() };
        let outcome = replay(vec![profiled], &script, setup.detail, 1).remove(0);
        let regions = outcome.profile.iter().map(|(_, misses)| misses);
        let sums = regions.fold((0, 0), |sums, it| (sums.0 + it.l2_hits, sums.1 + it.walks));
        let (data, fetches) = (outcome.data, outcome.fetches);
        prop_assert_eq!(sums, (data.l2_hits + fetches.l2_hits, data.walks + fetches.walks));
        prop_assert_eq!(outcome.walk_refs_by_level.iter().sum::<u64>(), outcome.data.walk_refs);
    }

    #[test]
    fn a_sibling_adds_l1_misses_and_changes_no_page(
        mut setup in roomy(setups()), script in scripts(), sibling in single_process_scripts(),
    ) {
        setup.machine.cores = Some(1);
        // Only under LRU is no entry ever saved by more company.
        let arrays = setup.machine.l1_tlb.iter_mut().chain(&mut setup.machine.l1_itlb);
        arrays.for_each(|it| it.replacement = Replacement::Lru);
        let (alone, beside) = (setup.run(&script), setup.run_beside(&script, &sibling.load(0..900)));
        prop_assert!(l1_misses(beside.data) >= l1_misses(alone.data));
        prop_assert!(l1_misses(beside.fetches) >= l1_misses(alone.fetches));
        prop_assert_eq!(beside.memory, alone.memory);
    }

    #[test]
    fn tps_at_a_full_threshold_is_resident_as_4k_pages_are(
        mut setup in roomy(setups_of("tps")), script in possible_scripts(),
    ) {
        let options = &mut setup.options;
        (options["paging"], options["sizing"]) = (json!("reservation"), json!("exact-fit"));
        options["threshold"] = json!(1.0);
        let (tps, base) = (setup.run(&script).memory, on_4k_pages(&setup).run(&script).memory);
        prop_assert_eq!([tps.resident_bytes, tps.touched_bytes], [base.resident_bytes; 2]);
    }

    #[test]
    fn rmm_has_the_l1_misses_of_its_baseline(
        mut setup in roomy(setups_of("rmm")), script in possible_scripts(),
    ) {
        setup.options["huge"] = json!(false);
        let misses = |setup: &Setup| l1_misses(setup.run(&script).data);
        prop_assert_eq!(misses(&setup), misses(&on_4k_pages(&setup)));
        setup.options["huge"] = json!(true);
        let baseline = Setup { design: "reservation", options: json!({}), ..setup.clone() };
        prop_assert_eq!(misses(&setup), misses(&baseline));
    }

    /// The two share no code for calls, faults or forks.
    #[test]
    fn pages_from_the_allocator_count_as_fixed_ones_do(
        mut setup in roomy(setups_of("mthp")), script in possible_scripts(),
    ) {
        setup.options = json!({ "smallest": K4, "largest": K4 });
        let (allocated, fixed) = (setup.run(&script), on_4k_pages(&setup).run(&script));
        prop_assert_eq!(additive(&allocated), additive(&fixed));
        prop_assert_eq!(allocated.memory.pages, fixed.memory.pages);
    }

    #[test]
    fn every_frame_comes_back(setup in setups(), script in scripts()) {
        prop_assume!(described(setup.design).allocates);
        const FRAMES: u64 = 8192;
        let setup = setup.with_blocks(&[]).with_frames(FRAMES);
        let mut alive = std::collections::BTreeSet::from([0]);
        let mut running = 0;
        for step in &script.0 {
            match step {
                Step::Switch(space) => (running, _) = (*space, alive.insert(*space)),
                Step::Exit => _ = alive.remove(&running),
                _ => {}
            }
        }
        let ended = alive.iter().fold(script, |it, space| it.then(Step::Switch(*space)).then(Step::Exit));
        prop_assume!(setup.try_run(&ended).is_some());
        let fits = |pages| setup.try_run(&ended.clone().then(Step::Switch(99)).load(0..pages)).is_some();
        prop_assert_eq!((fits(FRAMES), fits(FRAMES + 1)), (true, false));
    }
}

fn wild_numbers() -> impl Strategy<Value = u64> {
    let near = |base: u64| {
        (0..6u64).prop_map(move |pages| base.wrapping_add(pages * K4).wrapping_sub(2 * K4))
    };
    prop_oneof![any::<u64>(), 0..40u64, near(0), near(0), near(M2), near(1 << 47), near(1 << 57)]
}

fn wild_steps() -> impl Strategy<Value = Vec<Step>> {
    use AccessKind::*;
    (0..19usize, [(); 4].map(|()| wild_numbers())).prop_map(|(kind, [a, b, c, d])| {
        let notice = match kind {
            0 => Notice::Start { pid: a % 2, parent: b % 2, fork: c % 2 },
            1 => Notice::Progress(pagelab_trace::Totals { instructions: a, loads: b, stores: c }),
            2 => Notice::Thread { id: a, stack_start: b, stack_end: c },
            3 => Notice::ThreadEnd { id: a },
            4 => Notice::Map { address: a, len: b, prot: c, flags: d },
            5 | 6 => Notice::Map { address: a, len: b, prot: READ_WRITE, flags: ANONYMOUS },
            7 => Notice::Unmap { address: a, len: b },
            8 | 9 => Notice::Remap { address: a, len: b, new_address: c, new_len: d },
            10 => Notice::Protect { address: a, len: b, prot: c },
            11 => Notice::Advise { address: a, len: b, advice: DONTNEED },
            12 => Notice::Break { address: a },
            13 => Notice::Fork { number: a % 2, borrows: b % 4 == 0 },
            14 => return vec![Step::Switch(a as u32 % 3)],
            15 => return vec![Step::Exit, Step::Switch(a as u32 % 3)],
            _ => return vec![Step::Touch(Load, a), Step::Touch(Store, b), Step::Touch(Fetch, c)],
        };
        vec![Step::Call(notice)]
    })
}

proptest! {
    #![proptest_config(times(400))]

    #[test]
    fn wild_notices_give_a_result_or_run_out_of_memory(
        mut setup in setups(), steps in prop::collection::vec(wild_steps(), 1..30),
    ) {
        // Eager paging would go on taking scattered blocks for as long as a mapping is.
        setup.memory.refills = false;
        // A page that moves out of alignment breaks into 4K pages, and one of 64 TiB has 2^34.
        if let Some(largest) = setup.options.get_mut("largest") {
            *largest = largest.as_u64().map(|it| it.min(1 << 30)).into();
        }
        if let Some(outcome) = setup.try_run(&Script(steps.concat())) {
            prop_assert!(outcome.data.cold_misses <= l1_misses(outcome.data));
            prop_assert!(outcome.data.walks <= outcome.data.walk_refs);
        }
    }
}
