//! Probes' records, as programs of all manners would write them.

use wavetap_wire::CHUNK_WORDS;
use wavetap_wire::probes::SPARE_LANE;
use wavetap_wire::record::Kind::{Enter, EnterLoop, Exit, ExitLoop};
use wavetap_wire::record::Probe;

use super::*;

const REGIONS: u32 = 64;
const END: u64 = 1 << 40;

/// The kind, the region and the depth.
type Step = (Kind, u32, u32);

fn probe((kind, region, depth): Step, stamp: u64) -> Vec<u64> {
    vec![Probe { region, depth }.pack(kind), stamp]
}

/// At 10, 20 and so on.
fn stamped(steps: &[Step]) -> Vec<u64> {
    steps.iter().zip(1..).flat_map(|(step, turn)| probe(*step, 10 * turn)).collect()
}

struct Traced {
    events: Vec<Event>,
    recording: Recording,
}

impl Traced {
    /// Each region is named by its number.
    fn within(window: Span, threads: &[(u32, Vec<u64>)]) -> Traced {
        let memory = Memory::of_chunks(threads.iter().map(|(_, words)| words.len() / CHUNK_WORDS + 1).sum());
        for (tid, words) in threads {
            words.chunks(CHUNK_WORDS).for_each(|words| memory.add_chunk(*tid, words));
        }
        let regions = Regions::default();
        regions.add(
            (0..REGIONS)
                .map(|region| (Function { name: region.to_string(), ..Default::default() }, 0))
                .collect(),
        );
        let (events, recording) = memory.decode_within(window, regions);
        Traced { events, recording }
    }

    fn threads(threads: &[(u32, Vec<u64>)]) -> Traced {
        Traced::within(Span::new(0, u64::MAX), threads)
    }

    fn steps(steps: &[Step]) -> Traced {
        Traced::threads(&[(1, stamped(steps))])
    }

    fn calls(&self) -> impl Iterator<Item = &FunctionCall> {
        self.events
            .iter()
            .filter_map(|event| if let Event::Function(call) = event { Some(call) } else { None })
    }

    fn path(&self, stack: StackId) -> String {
        let mut names: Vec<_> =
            self.recording.catalog().frames(stack).map(|(function, _)| &function.name[..]).collect();
        names.reverse();
        names.join("/")
    }

    /// Each as its path, start and end, in the order of their ends.
    fn shown(&self) -> String {
        let show = |call: &FunctionCall| {
            let end = if call.unfinished { String::new() } else { call.span.end.0.to_string() };
            format!("{} {}-{end}", self.path(call.stack), call.span.start.0)
        };
        Vec::from_iter(self.calls().map(show)).join(", ")
    }

    fn has_note(&self, words: &str) -> bool {
        self.recording.catalog().notes.iter().any(|note| note.text.contains(words))
    }
}

#[test]
fn skipped_frames_are_closed_from_depths() {
    let thrown = [(Enter, 0, 1), (Enter, 1, 5), (Enter, 2, 9)];
    let then = |more: &[Step]| Traced::steps(&[&thrown, more].concat()).shown();
    assert_eq!(then(&[(Exit, 0, 1)]), "0/1/2 30-40, 0/1 20-40, 0 10-40");
    assert_eq!(then(&[(Enter, 3, 5), (Exit, 3, 5)]), "0/1/2 30-40, 0/1 20-40, 0/3 40-50, 0 10-");
    assert_eq!(then(&[(EnterLoop, 3, 4)]), "0/1/2 30-40, 0/1 20-40, 0/3 40-, 0 10-");
    assert_eq!(then(&[(ExitLoop, 3, 8)]), "0/1/2 30-40, 0/1 20-, 0 10-");
}

#[test]
fn a_tail_call_is_a_sibling_and_an_exit_with_no_entry_is_nothing() {
    let steps =
        [(Exit, 5, 9), (Enter, 0, 1), (Enter, 1, 5), (Exit, 1, 5), (Enter, 2, 5), (Exit, 2, 5), (Exit, 4, 5)];
    let traced = Traced::steps(&steps);
    assert_eq!(traced.shown(), "0/1 30-40, 0/2 50-60, 0 20-");
    assert_eq!(traced.recording.catalog().lost_events(), 0);
}

#[test]
fn loops_belong_to_the_innermost_function() {
    let inside = [(Enter, 0, 1), (EnterLoop, 1, 1), (EnterLoop, 2, 3)];
    let then = |more: &[Step]| Traced::steps(&[&inside, more].concat()).shown();
    assert_eq!(then(&[(ExitLoop, 1, 7)]), "0/1/2 30-40, 0/1 20-40, 0 10-");
    assert_eq!(then(&[(ExitLoop, 3, 1), (ExitLoop, 2, 1)]), "0/1/2 30-50, 0/1 20-, 0 10-");
    assert_eq!(then(&[(EnterLoop, 2, 3), (Exit, 0, 1)]), "0/1/2 30-40, 0/1/2 40-50, 0/1 20-50, 0 10-50");
    assert_eq!(then(&[(Enter, 0, 4), (ExitLoop, 2, 4), (Exit, 0, 4)]), "0 40-60, 0/1/2 30-, 0/1 20-, 0 10-");
}

#[test]
fn an_unknown_region_is_damage() {
    let traced = Traced::steps(&[(Enter, 0, 5), (Enter, REGIONS, 1), (Exit, REGIONS, 2)]);
    assert_eq!((&traced.shown()[..], traced.recording.catalog().lost_events()), ("0 10-", 2));
}

#[test]
fn deep_recursion_takes_one_node_for_each_function_and_every_call_counts() {
    for (depth, is_too_deep) in [(20_000, false), (40_000, true)] {
        let [down, up] = [Enter, Exit].map(|kind| (0..depth).map(move |level| (kind, level % 2, 2 * level)));
        let traced = Traced::steps(&Vec::from_iter(down.chain(up.rev())));
        assert_eq!(traced.calls().filter(|call| !call.unfinished).count(), depth as usize);
        assert_eq!(traced.calls().filter(|call| !call.recursive).count(), 2);
        assert_eq!(traced.recording.catalog().stacks.values().len(), 2);
        assert_eq!(traced.has_note("deep were counted"), is_too_deep);
    }
}

#[test]
fn a_full_tree_still_knows_each_calls_function() {
    let pairs =
        (0..REGIONS * REGIONS).flat_map(|pair| [(Enter, pair / REGIONS, 1), (Enter, pair % REGIONS, 2)]);
    let traced = Traced::steps(&Vec::from_iter(pairs));
    let mut counts = [0; REGIONS as usize];
    for call in traced.calls() {
        counts[traced.recording.catalog().function_of(call.stack).name.parse::<usize>().unwrap()] += 1;
    }
    assert_eq!(counts, [2 * REGIONS; REGIONS as usize]);
    assert!(
        traced.has_note(Function::OTHER_CALLERS) && traced.recording.catalog().stacks.values().len() < 1100
    );
}

#[test]
fn a_handler_in_the_spare_lane_is_inside_the_call_that_it_interrupted() {
    let handler = [probe((Enter, 2, 50), 24), probe((Exit, 2, 50), 26)].concat();
    let own = stamped(&[(Enter, 0, 1), (Enter, 1, 5), (Exit, 1, 5)]);
    let traced = Traced::threads(&[(1, own), (1 | SPARE_LANE, handler)]);
    assert_eq!(traced.shown(), "0/1/2 24-26, 0/1 20-30, 0 10-");
    assert_eq!(traced.recording.catalog().threads.values().len(), 1);
}

#[test]
fn calls_begun_in_another_threads_pause_are_left_out() {
    let pause = |tag, stamp| record(Head::new(Kind::Pause, tag), stamp, &[0]);
    let steps = stamped(&[(Enter, 0, 1), (Enter, 1, 5), (Enter, 2, 9), (Exit, 0, 1)]);
    let traced = Traced::threads(&[(1, steps), (2, [pause(1, 15), pause(0, 25)].concat())]);
    assert_eq!(traced.shown(), "0/1/2 30-40, 0 10-40");
    assert_eq!(traced.calls().next().and_then(|call| Some(traced.path(call.caller?))).as_deref(), Some("0"));
}

#[test]
fn calls_are_cut_to_the_window_and_still_nest() {
    let steps =
        stamped(&[(Enter, 0, 1), (Enter, 1, 5), (Enter, 2, 5), (Exit, 2, 5), (Enter, 3, 5), (Exit, 0, 1)]);
    assert_eq!(Traced::within(Span::new(35, 45), &[(1, steps)]).shown(), "0/2 36-40, 0 35-45");
}

#[test]
fn an_api_call_has_the_stack_of_the_function_that_made_it() {
    use wavetap_wire::record::{Api, CallClass};
    let call = record(Head::call(Api::CudaRuntime, CallClass::Launch, 0), 25, &[7]);
    let traced = Traced::threads(&[(1, [name(), stamped(&[(Enter, 0, 1), (Enter, 1, 5)]), call].concat())]);
    let stack =
        traced.events.iter().find_map(|event| if let Event::Call(call) = event { call.stack } else { None });
    assert_eq!(stack.map(|stack| traced.path(stack)).as_deref(), Some("0/1"));
}

#[test]
fn a_run_of_calls_of_one_function_keeps_the_times_of_each() {
    let steps = stamped(&[(Enter, 1, 5), (Exit, 1, 5)].repeat(5000));
    for window in [Span::new(0, u64::MAX), Span::new(1005, 9005)] {
        let expected = (0..5000).filter_map(|turn| Span::new(20 * turn + 10, 20 * turn + 20).overlap(window));
        assert!(Traced::within(window, &[(1, steps.clone())]).calls().map(|call| call.span).eq(expected));
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    (prop::sample::select(&[Enter, Enter, Exit, EnterLoop, ExitLoop][..]), 0u32..5, 0u32..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_entry_gives_one_call_and_calls_nest(
        threads in prop::collection::vec(prop::collection::vec(any_step(), 0..80), 1..4),
    ) {
        let traced = Traced::threads(&Vec::from_iter((1..).zip(threads.iter().map(|steps| stamped(steps)))));
        let catalog = traced.recording.catalog();
        let name = |call: &FunctionCall| catalog.function_of(call.stack).name.parse::<u32>().unwrap();
        for (tid, steps) in (1..).zip(&threads) {
            // The main thread is known by its process's id, which is zero here.
            let is_ours = |call: &&FunctionCall| catalog.threads[call.thread].tid.max(1) == tid;
            let mut calls: Vec<_> = traced.calls().filter(is_ours).collect();
            calls.sort_by_key(|call| call.span.start);
            let entries = steps.iter().filter(|(kind, ..)| matches!(kind, Enter | EnterLoop));
            prop_assert!(calls.iter().map(|call| name(call)).eq(entries.map(|(_, region, _)| *region)));

            let mut open = Vec::<&FunctionCall>::new();
            for call in calls {
                open.retain(|outer| outer.span.end > call.span.start);
                prop_assert!(open.iter().all(|outer| outer.span.end >= call.span.end));
                prop_assert_eq!((call.depth as usize, call.caller), (open.len(), open.last().map(|outer| outer.stack)));
                prop_assert_eq!(call.recursive, open.iter().any(|outer| name(outer) == name(call)));
                prop_assert_eq!(call.unfinished, call.span.end.0 == END);
                open.push(call);
            }
        }
    }
}
