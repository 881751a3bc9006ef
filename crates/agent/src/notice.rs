//! Sentences for the report.

use wavetap_wire::record::{Head, Kind, Notice};

use crate::thread;
use crate::writer::Text;

pub fn tell(notice: Notice, sentence: &str) {
    thread::write(0, |writer| {
        writer.put_named(Head::new(Kind::Notice, notice as u8), Text::new(sentence.as_bytes()), &[]);
    });
}
