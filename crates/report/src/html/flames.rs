//! Flame graphs, with the callers above.

use wavetap_analysis::{Branch, CallBranch, Report};
use wavetap_model::units::{duration, percent};

use super::{each, escape};
use crate::layout::abridge;

/// Of the traced time, for a frame to be drawn.
const SMALLEST_PART: u64 = 1000;

pub fn section(report: &Report) -> String {
    let as_branch = |&CallBranch { ref short_name, depth, total_ns, self_ns, .. }: &CallBranch| Branch {
        name: short_name.clone(),
        depth,
        total_ns,
        self_ns,
        kind: "native",
    };
    let is_visible = |branch: &&CallBranch| branch.total_ns > report.functions.traced_ns / SMALLEST_PART;
    let traced: Vec<_> = report.functions.tree.iter().filter(is_visible).map(as_branch).collect();
    let trees = [
        ("Time in traced functions", &traced),
        ("CPU time", &report.samples.tree),
        ("GPU time, by the stack that launched it", &report.launch_stacks.tree),
        ("Time off the CPU, summed over threads", &report.waits.tree),
    ];
    each(trees.into_iter().filter(|(_, tree)| !tree.is_empty()), |(title, tree)| graph(title, tree))
}

fn graph(title: &str, tree: &[Branch]) -> String {
    let whole = tree
        .iter()
        .filter(|branch| branch.depth == 0)
        .fold(0, |sum, branch| branch.total_ns.saturating_add(sum));
    // Where the next branch of each depth starts.
    let mut starts = vec![0.0];
    let frames = each(tree, |Branch { name, depth, total_ns, kind, .. }| {
        starts.truncate(depth + 1);
        let (start, width) = (starts[*depth], *total_ns as f64 / whole as f64);
        starts[*depth] += width;
        starts.push(start);
        let (name, time, share) =
            (escape(&abridge(name, 200)), duration(*total_ns), escape(&percent(*total_ns, whole)));
        format!(
            "<a class=\"{kind}\" style=\"--x:{start:.6};--w:{width:.6};--y:{depth}\" \
             title=\"{name}&#10;{time}, {share}\">{name}</a>\n"
        )
    });
    let (rows, whole) = (tree.iter().map(|branch| branch.depth + 1).max().unwrap_or(0), duration(whole));
    format!(
        r#"<div class="card flame"><div class="controls"><h3>{title}: {whole}</h3><output></output>
<input type="search" placeholder="Find a function" aria-label="Find a function"><button>Whole graph</button></div>
<div class="frames"><div style="--rows:{rows}">{frames}</div></div>
<p class="hint">Callers are above, and width is time. Python is green. Click a frame to zoom.</p></div>
"#
    )
}
