//! The options of a run, as rocprofv3's `--output-config` saves them.

use std::io;

use serde_json::json;
use wavetap_model::{Catalog, Event};

use crate::output::{Members, Writer};
use crate::{Destination, Style, json};

pub const ENDING: &str = "config.json";

pub struct Config(pub Destination, pub Style);

impl Writer for Config {
    fn write(&mut self, _: &Catalog, _: &[Event]) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog, members: &Members) -> io::Result<String> {
        let (Config(destination, style), processes) =
            (*self, catalog.processes.iter().filter(|(id, _)| members.has(*id)));
        let parts: Vec<_> = processes
            .map(|(_, process)| json!({ "metadata": json::metadata(process, &style, catalog) }))
            .collect();
        std::fs::write(destination.file(ENDING), format!("{:#}\n", json!({ json::ROOT_KEY: parts })))?;
        Ok(String::new())
    }
}
