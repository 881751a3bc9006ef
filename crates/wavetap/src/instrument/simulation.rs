//! What `wavetap instrument --simulate` prints.

use serde_json::{Value, json};
use wavetap_instrument::{Entry, Reason};
use wavetap_model::units::counted;
use wavetap_report::printable;

use super::Preview;

fn probed(entries: &[Entry]) -> usize {
    entries.iter().filter(|entry| entry.reason.is_none()).count()
}

pub fn json(preview: &Preview) -> String {
    let (mut excluded, mut functions) = (Vec::new(), Vec::new());
    for (module, Entry { name, address, instructions, reason, has_trap, .. }) in preview.entries() {
        let mut row = json!({
            "name": name,
            "module": module.to_string_lossy(),
            "address": address,
            "instructions": instructions,
        });
        let (list, key, value) = match reason {
            Some(reason) => (&mut excluded, "reason", Value::from(reason.to_string())),
            None => (&mut functions, "has_trap", Value::from(*has_trap)),
        };
        row[key] = value;
        list.push(row);
    }
    let modules = preview.modules.iter().map(|(path, entries)| match entries {
        Ok(entries) => {
            json!({ "path": path.to_string_lossy(), "available": entries.len(), "instrumented": probed(entries) })
        }
        Err(why) => json!({
            "path": path.to_string_lossy(),
            "available": 0,
            "instrumented": 0,
            "reason": why.to_string(),
        }),
    });
    let mut whole = json!({
        "available": functions.len() + excluded.len(),
        "instrumented": functions.len(),
        "modules": Vec::from_iter(modules),
    });
    (whole["excluded"], whole["functions"]) = (excluded.into(), functions.into());
    format!("{whole:#}\n")
}

pub fn text(preview: &Preview) -> String {
    let mut lines = Vec::new();
    for (path, entries) in &preview.modules {
        let (path, Ok(entries)) = (path.display(), entries) else { continue };
        lines.push(format!("{path}: {} of {}", probed(entries), counted(entries.len() as u64, "function")));
        lines.extend(
            entries.iter().filter(|entry| entry.reason.is_none()).map(|entry| {
                format!("  + {}{}", entry.name, if entry.has_trap { ", with a trap" } else { "" })
            }),
        );
        let reasons = entries.iter().filter_map(|entry| Some((&entry.name, entry.reason?)));
        let (unasked, others): (Vec<_>, Vec<_>) =
            reasons.partition(|(_, reason)| *reason == Reason::NotAsked);
        lines.extend(others.iter().map(|(name, reason)| format!("  - {name} {reason}")));
        lines.extend(
            (!unasked.is_empty())
                .then(|| format!("  - {} not asked for", counted(unasked.len() as u64, "function"))),
        );
        lines.push(String::new());
    }
    let skipped =
        preview.modules.iter().filter_map(|(path, entries)| Some((path.display(), entries.as_ref().err()?)));
    lines.extend(skipped.map(|(path, why)| format!("{path} {why}.")));
    let available = counted(preview.entries().count() as u64, "function");
    lines.push(format!("{} of {available} would be probed.", preview.tally.probed));
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}
