//! The report's sections on functions whose every call was recorded or counted.

use serde::Serialize;
use wavetap_model::{Coverage, CoverageTotals};

/// Probed functions and loops, and the Python frames of a PyTorch trace.
#[derive(Debug, Default, Serialize)]
pub struct Functions {
    /// Of calls.
    pub count: u64,
    pub by_name: Vec<FunctionTotal>,
    /// These three are of probed ones alone. Calls that were still open at the end.
    pub unfinished: u64,
    /// Summed over threads.
    pub traced_ns: u64,
    pub tree: Vec<CallBranch>,
}

impl Functions {
    pub fn traced(&self) -> impl Iterator<Item = (&FunctionTotal, &Traced)> {
        self.by_name.iter().filter_map(|function| Some((function, function.traced.as_ref()?)))
    }

    /// The probed one with the most self time.
    pub fn hottest(&self) -> Option<(&FunctionTotal, &Traced)> {
        self.traced().max_by_key(|(function, _)| function.self_ns)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FunctionTotal {
    pub name: String,
    pub calls: u64,
    /// A call inside another of the same function counts once.
    pub total_ns: u64,
    pub self_ns: u64,
    #[serde(flatten)]
    pub traced: Option<Traced>,
}

impl FunctionTotal {
    pub fn short_name(&self) -> &str {
        self.traced.as_ref().map_or(&self.name, |traced| &traced.short_name)
    }
}

/// What is known besides of a probed function.
#[derive(Clone, Debug, Serialize)]
pub struct Traced {
    pub short_name: String,
    /// These three are of the busiest that has the name. Empty and zero if unknown.
    pub module: String,
    pub file: String,
    pub line: u32,
    /// Launched inside it, at any depth.
    pub kernels: u64,
    pub gpu_ns: u64,
    /// Of one call's self time, or NaN.
    #[serde(skip)]
    pub(crate) variance: f64,
}

/// A row of the call tree, which is listed depth first and the largest first.
#[derive(Debug, Serialize)]
pub struct CallBranch {
    pub name: String,
    pub short_name: String,
    pub depth: usize,
    /// With the recursive ones below it, which have no rows.
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// Launched in it and in the rows below it.
    pub kernels: u64,
    pub gpu_ns: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct CodeCoverage {
    #[serde(flatten)]
    pub totals: CoverageTotals,
    /// The most functions first.
    pub by_module: Vec<ModuleCoverage>,
}

#[derive(Debug, Serialize)]
pub struct ModuleCoverage {
    pub module: String,
    #[serde(flatten)]
    pub totals: CoverageTotals,
}

impl CodeCoverage {
    pub(crate) fn of(parts: &[Coverage]) -> CodeCoverage {
        let modules = Coverage::join(parts);
        let describe =
            |module: &Coverage| ModuleCoverage { module: module.module.clone(), totals: module.totals() };
        let mut by_module: Vec<_> = modules.iter().map(describe).collect();
        by_module.sort_by_key(|module| std::cmp::Reverse(module.totals.functions.all));
        CodeCoverage { totals: CoverageTotals::of(&modules), by_module }
    }
}
