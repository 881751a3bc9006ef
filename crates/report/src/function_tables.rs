//! The report's lists of probed functions and of coverage. Each gives nothing when it has no rows.

use std::cmp::Reverse;

use wavetap_analysis::{CallBranch, Report, Traced};
use wavetap_model::{CoverageTotals, Covered, units};

use crate::cpu_tables::{function_name, indented};
use crate::table::{Cell, Table};

/// A caller with less than one part in this many besides its largest callee only passes its time on.
const PASSING_PART: u64 = 20;

/// With columns for GPU work if any function launched some.
fn headings(report: &Report) -> &'static [&'static str] {
    let launched = report.functions.tree.iter().any(|branch| branch.gpu_ns > 0);
    &["calls", "self", "total", "share", "kernels", "GPU time"][..if launched { 6 } else { 4 }]
}

pub fn by_self_time(report: &Report, limit: usize) -> Option<Table> {
    let (mut all, headings) = (Vec::from_iter(report.functions.traced()), headings(report));
    all.sort_by_key(|(function, _)| Reverse(function.self_ns));
    Table::new("Traced functions", headings, all, limit, |(function, traced)| {
        let Traced { short_name, module, file, line, kernels, gpu_ns, .. } = traced;
        let cells = [
            function_name([&function.name, short_name, file, module], *line),
            Cell::count(function.calls),
            Cell::duration(function.self_ns),
            Cell::duration(function.total_ns),
            Cell::share(function.self_ns, report.functions.traced_ns),
            Cell::count(*kernels),
            Cell::duration(*gpu_ns),
        ];
        cells.into_iter().take(1 + headings.len()).collect()
    })
}

/// The places of the `limit` rows that say the most, in order.
fn telling_rows(tree: &[CallBranch], limit: usize) -> Vec<usize> {
    let passes_on = |place: usize| {
        let (branch, next) = (&tree[place], tree.get(place + 1));
        next.is_some_and(|next| {
            (1..next.depth).contains(&branch.depth)
                && branch.total_ns - next.total_ns < branch.total_ns / PASSING_PART
                && branch.kernels == next.kernels
        })
    };
    let weight = |place: usize| tree[place].total_ns.max(tree[place].gpu_ns);
    let least = (0..tree.len()).map(weight).max().unwrap_or(0) / 100;
    let mut rows: Vec<_> = (0..tree.len()).collect();
    rows.sort_by_key(|place| (weight(*place) < least, passes_on(*place), Reverse(weight(*place))));
    rows.truncate(limit);
    rows.sort_unstable();
    rows
}

/// Dots stand for callers that were left out.
pub fn call_tree(report: &Report, limit: usize) -> Option<Table> {
    let (tree, headings) = (&report.functions.tree, headings(report));
    let mut shown = telling_rows(tree, limit).into_iter().peekable();
    let (mut rows, mut trail) = (Vec::new(), Vec::new());
    for (place, branch) in tree.iter().enumerate() {
        trail.truncate(branch.depth);
        let (indent, follows_gap) = trail.last().copied().unwrap_or((0, false));
        let is_shown = shown.next_if_eq(&place).is_some();
        rows.extend(is_shown.then_some((indent, follows_gap, branch)));
        trail.push((indent + usize::from(is_shown), !is_shown));
    }
    let title = match rows.len() {
        count if count == tree.len() => "Traced call tree".into(),
        count => format!("Traced call tree ({count} of {} rows)", units::count(tree.len() as u64)),
    };
    Table::new(&title, headings, rows, limit, |(indent, follows_gap, branch)| {
        let cells = [
            Cell { detail: branch.name.clone(), ..indented(&branch.short_name, indent, follows_gap) },
            Cell::count(branch.calls),
            Cell::duration(branch.self_ns),
            Cell::duration(branch.total_ns),
            Cell::share(branch.total_ns, report.functions.traced_ns),
            Cell::count(branch.kernels),
            Cell::duration(branch.gpu_ns),
        ];
        cells.into_iter().take(1 + headings.len()).collect()
    })
}

pub fn coverage(report: &Report, limit: usize) -> Option<Table> {
    let headings =
        &["functions", "blocks", "lines"][..if report.coverage.totals.blocks.all > 0 { 3 } else { 1 }];
    Table::new("Coverage", headings, &report.coverage.by_module, limit, |module| {
        let CoverageTotals { functions, blocks, lines } = module.totals;
        let figures = [functions, blocks, lines].map(|Covered { covered, all }| {
            let share = Cell::share(covered, all);
            let text = format!("{}/{} ({})", units::count(covered), units::count(all), share.text);
            Cell { text, ..share }.unless(all == 0)
        });
        let name = Cell::text(module.module.rsplit('/').next().unwrap_or_default());
        [Cell { detail: module.module.clone(), ..name }]
            .into_iter()
            .chain(figures)
            .take(1 + headings.len())
            .collect()
    })
}
