//! Shows a [`Report`](wavetap_analysis::Report) as terminal text or JSON.

mod layout;
mod tables;
mod text;

pub use layout::printable;
pub use text::{TextOptions, text};

pub fn json(report: &wavetap_analysis::Report) -> String {
    serde_json::to_string_pretty(report).expect("a report is plain data") + "\n"
}
