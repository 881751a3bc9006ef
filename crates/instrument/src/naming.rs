//! What a function is called. Nothing is demangled or looked up until it is asked for.

use std::cell::OnceCell;

use wavetap_patch::{Function, Symbol};
use wavetap_symbols::{Declaration, Signature, Sources, preference, readable};

use crate::{Labels, ModuleFile, Patterns};

pub(crate) struct Named<'a> {
    pub function: &'a Function,
    pub aliases: &'a [Symbol<'a>],
    file: &'a ModuleFile,
    sources: Option<&'a dyn Lookup>,
    declaration: OnceCell<Declaration>,
}

/// [`Sources`], without the lifetime that its caches pin down.
pub(crate) trait Lookup {
    fn declaration(&self, address: u32) -> Option<Declaration>;
    fn signature(&self, address: u32) -> Option<Signature>;
    fn lines(&self, start: u32, end: u32) -> Vec<(&str, u32)>;
}

impl Lookup for Sources<'_> {
    fn declaration(&self, address: u32) -> Option<Declaration> {
        Sources::declaration(self, address.into())
    }

    fn signature(&self, address: u32) -> Option<Signature> {
        Sources::signature(self, address.into())
    }

    fn lines(&self, start: u32, end: u32) -> Vec<(&str, u32)> {
        Sources::lines(self, start.into()..end.into()).collect()
    }
}

impl<'a> Named<'a> {
    pub fn new(
        function: &'a Function,
        aliases: &'a [Symbol<'a>],
        file: &'a ModuleFile,
        sources: Option<&'a dyn Lookup>,
    ) -> Named<'a> {
        Named { function, aliases, file, sources, declaration: OnceCell::new() }
    }

    /// The alias that the sampler would show.
    pub fn symbol(&self) -> Option<&'a Symbol<'a>> {
        self.aliases.iter().min_by_key(|symbol| preference(symbol.name))
    }

    /// A nameless one has its name in place of this.
    pub fn mangled(&self) -> String {
        let nameless = || format!("{}+{:#x}", self.file.name(), self.function.address);
        self.symbol().map_or_else(nameless, |symbol| String::from_utf8_lossy(symbol.name).into())
    }

    pub fn name(&self) -> String {
        if self.aliases.is_empty() { self.mangled() } else { readable(&self.mangled()) }
    }

    /// Empty and zero if unknown.
    pub fn declaration(&self) -> &Declaration {
        self.declaration.get_or_init(|| {
            self.sources.and_then(|sources| sources.declaration(self.function.address)).unwrap_or_default()
        })
    }

    pub fn matches(&self, patterns: &Patterns) -> bool {
        match self.aliases {
            _ if patterns.is_empty() => false,
            [] => patterns.match_nameless(&self.file.name(), &self.name()),
            aliases => aliases.iter().any(|symbol| patterns.match_symbol(symbol.name)),
        }
    }

    /// By its source file or its module.
    pub fn is_in(&self, patterns: &Patterns) -> bool {
        let in_source = |file: &str| !file.is_empty() && patterns.match_path(file.as_ref());
        !patterns.is_empty() && (patterns.match_file(self.file) || in_source(&self.declaration().file))
    }

    /// As it is recorded. A label that is not known is left out.
    pub fn labelled(&self, labels: Labels) -> String {
        let mut name = self.name();
        let typed = self.sources.filter(|_| labels.arguments || labels.result);
        if let Some(signature) = typed.and_then(|sources| sources.signature(self.function.address)) {
            if labels.arguments && !name.contains('(') {
                name = format!("{name}({})", signature.parameters.join(", "));
            }
            if labels.result && !has_result(&name) {
                name = format!("{} {name}", signature.result);
            }
        }
        if !labels.file && !labels.line {
            return name;
        }
        let Declaration { file, line } = self.declaration();
        match (labels.file && !file.is_empty(), labels.line && *line > 0) {
            (true, true) => format!("{name} [{}:{line}]", file_name(file)),
            (true, false) => format!("{name} [{}]", file_name(file)),
            (false, true) => format!("{name} [line {line}]"),
            (false, false) => name,
        }
    }

    /// The name of its loop at `address`, and where that is.
    pub fn of_loop(&self, address: u32, labels: Labels) -> (String, Declaration) {
        let name = self.labelled(Labels { file: false, line: false, ..labels });
        match self.sources.and_then(|sources| sources.lines(address, address + 1).pop()) {
            Some((file, line)) => (
                format!("{name} [loop at {}:{line}]", file_name(file)),
                Declaration { file: file.into(), line },
            ),
            None => (format!("{name} [loop at {address:#x}]"), Declaration::default()),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A C++ template's name begins with its return type.
fn has_result(name: &str) -> bool {
    let mut depth = 0usize;
    name.split("operator").next().unwrap_or(name).trim_end_matches(" const").chars().any(|letter| {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ' ' && depth == 0
    })
}
