use std::fs::read_to_string;

use super::{Readings, field};
use crate::Telemetry;

pub fn read(settings: &Telemetry, readings: &mut Readings) {
    if settings.cpu {
        let totals = read_to_string("/proc/stat").unwrap_or_default();
        let interrupts = field(&totals, "intr ").filter(|count| *count > 0.0);
        readings
            .missing
            .extend(interrupts.is_none().then(|| "This machine does not report its interrupts.".into()));
        readings.rate("Interrupts", "/s", interrupts);
        readings.rate("Context switches", "/s", field(&totals, "ctxt "));

        let cores = read_to_string("/proc/cpuinfo").unwrap_or_default();
        let rates: Vec<f64> = cores
            .lines()
            .filter_map(|line| line.strip_prefix("cpu MHz")?.split_once(':')?.1.trim().parse().ok())
            .collect();
        readings
            .missing
            .extend(rates.is_empty().then(|| "This machine does not report its CPU frequency.".into()));
        readings.level(
            "CPU frequency",
            "MHz",
            (!rates.is_empty()).then(|| (rates.iter().sum::<f64>() / rates.len() as f64).round()),
        );
        for (core, rate) in (0..)
            .zip(rates)
            .filter(|(core, _)| settings.cores.as_ref().is_none_or(|cores| cores.contains(core)))
        {
            readings.level(&format!("CPU {core} frequency"), "MHz", Some(rate.round()));
        }
    }
    if settings.memory {
        let free = field(&read_to_string("/proc/meminfo").unwrap_or_default(), "MemAvailable:");
        readings.level("Available memory", "bytes", free.map(|kibibytes| kibibytes * 1024.0));
    }
}
