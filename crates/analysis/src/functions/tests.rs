use wavetap_model::*;

use crate::diff::{Basis, Verdict, compare};
use crate::{Analyzer, Report};

#[derive(Default)]
struct Program {
    catalog: Catalog,
    events: Vec<Event>,
}

impl Program {
    fn lasting(nanoseconds: u64) -> Program {
        let (mut program, window) = (Program::default(), Span::new(0, nanoseconds));
        program.catalog.runs.push(Run { window, ended: Some(window.end), ..Run::default() });
        program.catalog.processes.push(Process::default());
        program.catalog.threads.push(Thread::default());
        program
    }

    fn frame(&mut self, caller: Option<StackId>, name: &str) -> StackId {
        let function = self.catalog.functions.push(Function { name: name.into(), ..Function::default() });
        self.catalog.stacks.push(Stack { caller, function, line: 0 })
    }

    fn call(&mut self, stack: StackId, start: u64, end: u64) {
        let (span, caller) = (Span::new(start, end), self.catalog.stacks[stack].caller);
        self.events.push(Event::Function(FunctionCall { span, stack, caller, ..FunctionCall::default() }));
    }

    fn launch(&mut self, stack: StackId, start: u64, end: u64) {
        if self.catalog.streams.values().is_empty() {
            let device = self.catalog.devices.push(Device::default());
            self.catalog.streams.push(Stream { process: ProcessId(0), device, number: 0, queue: None });
            self.catalog.names.push("kernel".into());
        }
        let origin = Origin { stack: Some(stack), ..Origin::default() };
        self.events.push(Event::Kernel(Kernel {
            work: Work { span: Span::new(start, end), stream: StreamId(0), origin, node: None },
            name: NameId(0),
            grid: [1; 3],
            block: [1; 3],
            resources: Resources::default(),
            dispatch: None,
        }));
    }

    fn report(&self) -> Report {
        let mut analyzer = Analyzer::new(None);
        analyzer.add(&self.catalog, &self.events);
        let mut draft = analyzer.finish(&self.catalog);
        draft.add(&self.catalog, &self.events);
        draft.finish(&self.catalog)
    }
}

fn by_name(report: &Report) -> Vec<(&str, u64, u64, u64)> {
    report.functions.by_name.iter().map(|row| (&row.name[..], row.calls, row.total_ns, row.self_ns)).collect()
}

/// `main` calls `name` so many times.
fn repeating(name: &str, calls: u64, each_ns: u64) -> Report {
    let mut program = Program::lasting(calls * (each_ns + 10));
    let main = program.frame(None, "main");
    let leaf = program.frame(Some(main), name);
    (0..calls).map(|call| call * (each_ns + 10)).for_each(|start| program.call(leaf, start, start + each_ns));
    program.call(main, 0, calls * (each_ns + 10));
    program.report()
}

#[test]
fn recursion_counts_once_and_equal_names_add_up() {
    let mut program = Program::lasting(1000);
    for _process in 0..2 {
        let main = program.frame(None, "main");
        let even = program.frame(Some(main), "even");
        let odd = program.frame(Some(even), "odd");
        let inner =
            FunctionCall { span: Span::new(300, 400), stack: even, caller: Some(odd), ..Default::default() };
        program.events.push(Event::Function(FunctionCall { recursive: true, ..inner }));
        [(odd, 200, 500), (even, 100, 900), (main, 0, 1000)]
            .into_iter()
            .for_each(|(stack, from, to)| program.call(stack, from, to));
    }
    let report = program.report();
    assert_eq!(by_name(&report), [("main", 2, 2000, 400), ("even", 4, 1600, 1200), ("odd", 2, 600, 400)]);
    let tree: Vec<_> = report.functions.tree.iter().map(|row| (row.depth, row.calls, row.total_ns)).collect();
    assert_eq!((report.functions.count, tree), (8, vec![(0, 2, 2000), (1, 4, 1600), (2, 2, 400)]));
    assert_eq!(report.findings[0].headline, "even takes 60% of the traced time.");
    assert!(report.headline.ends_with("is in even."));
}

#[test]
fn a_path_of_any_length_is_walked() {
    let (mut program, mut caller) = (Program::lasting(200_000), None);
    for depth in 0..100_000 {
        let stack = *caller.insert(program.frame(caller, &format!("f{depth}")));
        program.call(stack, depth, 200_000 - depth);
    }
    let functions = program.report().functions;
    assert_eq!((functions.by_name.len(), functions.traced_ns), (100_000, 200_000));
    assert!(functions.tree.iter().map(|row| row.depth).eq(0..super::MAX_BRANCHES));
}

#[test]
fn work_counts_for_the_functions_around_its_launch_whether_walked_or_not() {
    let mut program = Program::lasting(1000);
    let main = program.frame(None, "main");
    let [step, idle] = ["step", "idle"].map(|name| program.frame(Some(main), name));
    [(step, 0, 300), (idle, 300, 400), (main, 0, 1000)]
        .into_iter()
        .for_each(|(stack, from, to)| program.call(stack, from, to));
    let frames = ["_start", "main", "inlined", "step", "cudaLaunchKernel"];
    let walked = frames.into_iter().fold(None, |caller, name| Some(program.frame(caller, name))).unwrap();
    [(step, 0, 10), (walked, 10, 30), (main, 30, 70)]
        .into_iter()
        .for_each(|(stack, from, to)| program.launch(stack, from, to));
    let report = program.report();
    let launched = report.functions.traced().map(|(_, traced)| (traced.kernels, traced.gpu_ns));
    assert_eq!(Vec::from_iter(launched), [(3, 70), (2, 30), (0, 0)]);
    assert!(report.launch_stacks.by_place.iter().any(|total| total.place.code.as_deref() == Some("step")));
}

#[test]
fn a_short_and_frequent_function_gets_a_flag_that_is_safe_to_paste() {
    let warnings = |report: Report| Vec::from_iter(report.notes.into_iter().map(|note| note.text));
    let [warning] = &warnings(repeating("at<'a'>(int, int*) [loop at a.c:1]", 10_000, 20))[..] else {
        panic!()
    };
    assert!(warning.contains(r"--exclude '^at<'\''a'\''>\(int,\sint\*\)$'"), "{warning}");
    assert!(
        warnings(repeating("leaf", 10_000, 500)).is_empty()
            && warnings(repeating("leaf", 100, 20)).is_empty()
    );
}

#[test]
fn a_slower_function_fails_the_gate() {
    let [a, b] = [1000, 1500].map(|each_ns| repeating("leaf(int)", 100, each_ns));
    let comparison = compare(&a, &b, Some(20.0));
    let verdicts: Vec<_> =
        comparison.functions.iter().map(|change| (&change.short_name[..], change.verdict)).collect();
    assert_eq!(
        (comparison.basis, verdicts),
        (Basis::Function, vec![("leaf", Verdict::Slower), ("main", Verdict::Same)])
    );
    assert!(comparison.headline.contains("leaf takes 50.0% longer") && !comparison.gate.unwrap().passed);
    assert!(compare(&a, &a, Some(20.0)).gate.unwrap().passed);
}

#[test]
fn samples_name_the_hot_function_only_if_most_of_their_time_was_not_traced() {
    for (traced_ns, expected) in [(900, "traced takes"), (300, "sampled takes")] {
        let mut program = Program::lasting(1000);
        let [traced, stack] = ["traced", "sampled"].map(|name| program.frame(None, name));
        program.call(traced, 0, traced_ns);
        let kind = CpuKind::Sample(Sample { stack, state: State::User, count: 100, weight_ns: 1000 });
        program.events.push(Event::Cpu(Cpu { span: Span::new(0, 1000), thread: ThreadId(0), kind }));
        let findings = program.report().findings;
        assert!(findings.len() == 1 && findings[0].headline.starts_with(expected));
    }
}
