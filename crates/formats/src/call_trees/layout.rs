//! A call tree as a table and as JSON, laid out as rocprof-sys's are.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{CallTree, Totals};

pub const START: &str = "|--------";
const HEADINGS: [&str; 12] =
    ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV", "% SELF"];
/// Past this, only the column tells the depth.
const MAX_INDENT: usize = 100;
/// A longer label does not widen the others.
const MAX_PADDING: usize = 160;

pub struct Row {
    label: String,
    depth: usize,
    totals: Totals,
}

impl Row {
    /// In seconds: the sum, mean, least, most, variance and deviation.
    fn figures(&self) -> [f64; 6] {
        let Totals { count, sum, min, max, squares, .. } = self.totals;
        let (count, [sum, min, max]) = (count as f64, [sum, min, max].map(|time| time as f64 / 1e9));
        let variance = ((squares / 1e18 - sum * sum / count) / (count - 1.0).max(1.0)).max(0.0);
        [sum, sum / count, min, max, variance, variance.sqrt()]
    }
}

pub fn rows(tree: &CallTree, spell: impl Fn(&str) -> String) -> Vec<Row> {
    let sums: Vec<_> = tree.nodes.iter().map(|node| node.value.sum).collect();
    let mut nodes: Vec<_> = tree.in_order(&sums, 0).into_iter().map(|place| &tree.nodes[place]).collect();
    nodes.sort_by_key(|node| node.label.0);
    let row = |node: &wavetap_model::TreeNode<(usize, &str), Totals>| {
        let indent = node
            .depth
            .checked_sub(1)
            .map_or(String::new(), |outer| "  ".repeat(outer.min(MAX_INDENT)) + "|_");
        Row {
            label: format!("|{}>>> {indent}{}", node.label.0, spell(node.label.1)),
            depth: node.depth,
            totals: node.value,
        }
    };
    nodes.into_iter().map(row).collect()
}

pub fn text(rows: &[Row], (metric, description): (&str, &str)) -> String {
    let cells = |row: &Row| {
        let Totals { count, sum, inner, .. } = row.totals;
        let own = if sum == 0 { 100.0 } else { 100.0 * sum.saturating_sub(inner) as f64 / sum as f64 };
        let words = [
            row.label.replace(char::is_control, " "),
            count.to_string(),
            row.depth.to_string(),
            metric.into(),
            "sec".into(),
        ];
        Vec::from_iter(
            words
                .into_iter()
                .chain(row.figures().map(|figure| format!("{figure:.6}")))
                .chain([format!("{own:.1}")]),
        )
    };
    let table: Vec<_> =
        [HEADINGS.map(String::from).to_vec()].into_iter().chain(rows.iter().map(cells)).collect();
    let widths: [_; 12] = std::array::from_fn(|column| {
        table.iter().map(|row| row[column].chars().count().min(MAX_PADDING)).max().unwrap_or(0)
    });
    let line = |row: &Vec<String>| {
        let pad = |(column, (cell, width)): (usize, (&String, usize))| {
            if column == 0 { format!("| {cell:width$} ") } else { format!("| {cell:>width$} ") }
        };
        row.iter().zip(widths).enumerate().map(pad).collect::<String>() + "|\n"
    };
    let width = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
    let (rule, title) =
        (format!("|{:-<width$}|\n", ""), format!("|{:^width$}|\n", description.to_uppercase()));
    [rule.clone(), title, rule.clone(), line(&table[0]), rule.clone()]
        .into_iter()
        .chain(table[1..].iter().map(line))
        .chain([rule])
        .collect()
}

pub fn json(rows: &[Row], (metric, description): (&str, &str), rank: Option<u32>) -> String {
    let node = |row: &Row| {
        let (Totals { count, sum: nanoseconds, squares, .. }, [sum, mean, min, max, _, stddev]) =
            (row.totals, row.figures());
        json!({
            "hash": xxh3_64(row.label.as_bytes()), "prefix": row.label, "depth": row.depth,
            "entry": {
                "laps": count,
                "value": nanoseconds,
                "accum": nanoseconds,
                "repr_data": sum,
                "repr_display": sum,
            },
            "stats": {
                "sum": sum,
                "count": count,
                "min": min,
                "max": max,
                "sqr": squares / 1e18,
                "mean": mean,
                "stddev": stddev,
            },
        })
    };
    let ranks = [
        json!({ "rank": rank.unwrap_or(0), "graph_size": rows.len(), "graph": Vec::from_iter(rows.iter().map(node)) }),
    ];
    let body = json!({
        "type": metric,
        "description": description,
        "unit_value": 1_000_000_000,
        "unit_repr": "sec",
        "num_ranks": 1,
        "ranks": ranks,
    });
    format!("{:#}\n", json!({ "rocprofiler-systems": { metric: body } }))
}
