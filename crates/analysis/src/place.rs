//! A place in the user's program, as far as its ranges and stacks tell.

use foldhash::HashMap;
use serde::Serialize;
use wavetap_model::units::{abridged, brief};
use wavetap_model::{Catalog, Role, ScopeId, StackId};

use crate::cpu::Sites;

/// Frames in these are not the user's to change.
const LIBRARY_FRAMES: [&str; 8] =
    ["<", "nn.Module", "torch/", "triton/", "numpy/", "threading.py", "contextlib.py", "functools.py"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    /// The outermost `aten::` one, which is what the code calls and the same on every vendor, or else the innermost.
    pub operator: Option<String>,
    /// The innermost Python frame outside the libraries, or with no Python the innermost native one.
    pub code: Option<String>,
    /// The user's innermost native frame inside that Python frame.
    pub native: Option<String>,
    /// The innermost of the user's own, with `*` for a number at its end.
    pub range: Option<String>,
}

/// The name that numbered ranges share, such as `step *` for `step 12`.
pub fn family(name: &str) -> String {
    match Role::without_ids(name).trim_end_matches(|letter: char| letter.is_ascii_digit()) {
        stem if stem.len() < Role::without_ids(name).len()
            && (stem.is_empty() || stem.ends_with([' ', '#', '_', '-', '=', ':'])) =>
        {
            format!("{stem}*")
        }
        _ => Role::without_ids(name).into(),
    }
}

impl Place {
    /// From ranges with their roles, the innermost first.
    pub(crate) fn of<'a>(ranges: impl Iterator<Item = (&'a str, Role<'a>)>) -> Place {
        let (mut operator, mut code, mut range) = (None, None, None);
        for (name, role) in ranges {
            match role {
                Role::User => range = range.or(Some(name)),
                Role::Operator(name) => {
                    operator = if name.starts_with("aten::") { Some(name) } else { operator.or(Some(name)) }
                }
                Role::PythonFrame
                    if LIBRARY_FRAMES.iter().any(|start| name.starts_with(start))
                        || name.contains("/torch/") => {}
                Role::PythonFrame => code = code.or(Some(name)),
            }
        }
        Place {
            operator: operator.map(Into::into),
            code: code.map(Into::into),
            native: None,
            range: range.map(family),
        }
    }

    pub(crate) fn of_scope(scope: ScopeId, catalog: &Catalog) -> Place {
        Place::of(
            catalog
                .enclosing(scope)
                .map(|range| (catalog.name(range.name), catalog.role(range.name, range.domain))),
        )
    }

    pub(crate) fn of_origin(
        scope: Option<ScopeId>,
        stack: Option<StackId>,
        sites: &Sites,
        catalog: &Catalog,
    ) -> Place {
        let of_stack = stack.map(|stack| sites.place(stack, catalog)).unwrap_or_default();
        scope.map(|scope| Place::of_scope(scope, catalog)).unwrap_or_default().or_frames_of(of_stack)
    }

    /// With the frames of a stack's place, unless it has one of its own.
    pub(crate) fn or_frames_of(self, Place { code, native, .. }: Place) -> Place {
        if self.code.is_some() { self } else { Place { code, native, ..self } }
    }

    /// The one with the most time, of those that say anything.
    pub(crate) fn heaviest(places: impl IntoIterator<Item = (Place, u64)>) -> Place {
        Place::heaviest_with_time(places).unwrap_or_default().0
    }

    pub(crate) fn heaviest_with_time(places: impl IntoIterator<Item = (Place, u64)>) -> Option<(Place, u64)> {
        let mut totals: HashMap<Place, u64> = HashMap::default();
        for (place, time) in places.into_iter().filter(|(place, _)| *place != Place::default()) {
            let total = totals.entry(place).or_default();
            *total = total.saturating_add(time);
        }
        totals.into_iter().map(|(place, time)| (time, place)).max().map(|(time, place)| (place, time))
    }

    /// Such as `cudaMalloc in aten::empty at model.py(12): forward in "step"`. Empty if nothing is known.
    pub fn around(&self, call: Option<&str>) -> String {
        // The profiler's own range says nothing that an operator or a frame does not.
        let adds_nothing =
            |range: &&String| *range == "ProfilerStep#*" && (self.operator.is_some() || self.code.is_some());
        let range = self
            .range
            .as_ref()
            .filter(|range| !adds_nothing(range))
            .map(|range| format!("\"{}\"", brief(range)));
        let parts = [
            ("", call),
            (" in ", self.operator.as_deref()),
            (" at ", self.native.as_deref()),
            (if self.native.is_some() { " from " } else { " at " }, self.code.as_deref()),
            (" in ", range.as_deref()),
        ];
        let known = parts.into_iter().filter_map(|(link, part)| Some((link, part?)));
        known
            .enumerate()
            .map(|(index, (link, part))| {
                format!("{}{}", if index == 0 { "" } else { link }, abridged(part, 120))
            })
            .collect()
    }

    /// `None` if nothing is known.
    pub fn describe(&self) -> Option<String> {
        Some(self.around(None)).filter(|text| !text.is_empty())
    }
}
