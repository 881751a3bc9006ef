//! What one process's addresses stand for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use wavetap_model::{Function, FunctionId, FunctionKind};
use wavetap_stack::{Frame, Module, python};
use wavetap_symbols::{Binary, Site};

use crate::collector::sink::Sink;
use crate::view::View;

/// Forgotten all at once past this.
const MAX_KNOWN: usize = 1 << 19;
const TOOLS: [&str; 3] = ["libwavetap-", "libcupti", "librocprofiler-"];
/// How the interpreter gets from one function to the next, which its Python frames tell better.
#[rustfmt::skip]
const CALL_MACHINERY: [&str; 24] = [
    "_PyEval_Eval", "_PyEval_Vector", "PyEval_Eval", "_TAIL_CALL_", "_PyFunction_Vectorcall", "PyObject_Call",
    "_PyObject_Call", "PyObject_Vectorcall", "_PyObject_Vectorcall", "_PyObject_MakeTpCall", "_PyObject_FastCall",
    "PyVectorcall_Call", "_PyVectorcall_Call", "PyCFunction_Call", "cfunction_", "method_vectorcall", "slot_",
    "call_function", "function_code_fastcall", "do_call_core", "type_call", "vectorcall_", "gen_send_ex",
    "_Py_Vectorcall",
];

#[derive(Clone, Copy)]
pub struct Place {
    pub function: FunctionId,
    pub line: u32,
    pub is_python: bool,
    /// It is left out under a Python frame.
    pub is_machinery: bool,
    /// It is left out at the inner end of a call's stack.
    pub is_tracing: bool,
}

struct Loaded {
    module: Module,
    /// As the loader has it.
    listed: PathBuf,
    path: PathBuf,
    binary: Option<Rc<Binary>>,
    is_python: bool,
}

struct PythonCode {
    description: python::Code,
    function: Option<FunctionId>,
    lines: Vec<u8>,
    places: HashMap<u32, Rc<[Place]>>,
}

#[derive(Default)]
pub struct Code {
    /// Of an attached process. Its files may not be ours, and the paths that it gives are not trusted.
    pub view: Option<View>,
    modules: BTreeMap<u64, Loaded>,
    native: HashMap<u64, Rc<[Place]>>,
    python: HashMap<u64, PythonCode>,
}

impl Code {
    pub fn add_module(&mut self, module: Module, listed: &Path, sink: &mut Sink) {
        if self
            .modules
            .get(&module.start)
            .is_some_and(|known| known.module.end == module.end && known.listed == listed)
        {
            return;
        }
        let before = self.modules.len();
        self.modules.retain(|_, known| known.module.end <= module.start || known.module.start >= module.end);
        if self.modules.len() < before {
            self.native.retain(|address, _| !module.holds(*address));
        }
        let (path, binary) = match &mut self.view {
            None => (listed.into(), sink.stacks.binary(listed, None)),
            Some(view) => {
                view.refresh();
                let mapped = view.mapped_at(module.start);
                let binary = mapped
                    .and_then(|mapped| view.file(mapped))
                    .and_then(|(file, home)| sink.stacks.binary(&file.path(), Some(&home)));
                (mapped.map_or(listed, |mapped| &mapped.path).into(), binary)
            }
        };
        let is_python = binary.as_ref().is_some_and(|binary| binary.defines("_PyEval_EvalFrameDefault"));
        self.modules.insert(module.start, Loaded { module, listed: listed.into(), path, binary, is_python });
    }

    pub fn add_python(&mut self, description: python::Code, bytes: &[u8], sink: &mut Sink) -> Option<()> {
        let (name, rest) = bytes.split_at_checked(description.name_bytes as usize)?;
        let (file, lines) = rest.split_at_checked(description.file_bytes as usize)?;
        let [name, file] = [name, file].map(|text| String::from_utf8_lossy(text).into_owned());
        // From 3.13 on, the interpreter has such a frame of its own around a constructor.
        let function = (file != "__init__").then(|| Function {
            kind: FunctionKind::Python,
            name,
            file,
            module: String::new(),
        });
        let function = function.map(|function| sink.stacks.function(function, &mut sink.journal));
        self.python.insert(
            description.address,
            PythonCode { description, function, lines: lines.into(), places: HashMap::default() },
        );
        Some(())
    }

    /// The outermost first.
    pub fn places(&mut self, word: u64, sink: &mut Sink) -> Rc<[Place]> {
        let known = match Frame::unpack(word) {
            Frame::Native(address) => {
                self.native.get(&address).cloned().or_else(|| self.look_up(address, sink))
            }
            Frame::Python { code, instruction } => {
                self.python.get_mut(&code).map(|code| code.places(instruction))
            }
            Frame::Generated => None,
        };
        known.unwrap_or_else(|| {
            let function = sink.stacks.function(Function::remark("[unknown]"), &mut sink.journal);
            Rc::new([Place { function, line: 0, is_python: false, is_machinery: false, is_tracing: true }])
        })
    }

    fn look_up(&mut self, address: u64, sink: &mut Sink) -> Option<Rc<[Place]>> {
        let (_, loaded) =
            self.modules.range(..=address).next_back().filter(|(_, loaded)| loaded.module.holds(address))?;
        let (offset, binary) = (address.wrapping_sub(loaded.module.bias), loaded.binary.as_deref());
        let file_name = loaded.path.file_name().unwrap_or_default().to_string_lossy();
        let is_tool = TOOLS.iter().any(|tool| file_name.starts_with(tool));
        let place = |(depth, Site { function, file, line })| {
            let is_machinery = loaded.is_python
                && function
                    .as_ref()
                    .is_none_or(|name| CALL_MACHINERY.iter().any(|start| name.starts_with(start)));
            let (kind, name) = match (function, binary) {
                (Some(name), _) => {
                    (if depth == 0 { FunctionKind::Native } else { FunctionKind::Inlined }, name)
                }
                (None, Some(binary)) if !is_tool => {
                    (FunctionKind::Nameless, format!("{file_name}+{:#x}", binary.function_start(offset)))
                }
                (None, _) => (FunctionKind::Nameless, format!("[{}]", file_name.trim_matches(['[', ']']))),
            };
            let function = Function { kind, name, module: loaded.path.to_string_lossy().into(), file };
            let function = sink.stacks.function(function, &mut sink.journal);
            Place {
                function,
                line,
                is_python: false,
                is_machinery,
                is_tracing: is_tool || kind == FunctionKind::Nameless,
            }
        };
        let sites = binary.map_or_else(|| vec![Site::default()], |binary| binary.sites(offset));
        let places: Rc<[Place]> = sites.into_iter().enumerate().map(place).collect();
        if self.native.len() >= MAX_KNOWN {
            self.native.clear();
        }
        self.native.insert(address, places.clone());
        Some(places)
    }
}

impl PythonCode {
    fn places(&mut self, instruction: u32) -> Rc<[Place]> {
        let place = |function| {
            let line = python::line(
                self.description.minor,
                &self.lines,
                self.description.first_line as u32,
                instruction,
            );
            Place { function, line, is_python: true, is_machinery: false, is_tracing: false }
        };
        self.places
            .entry(instruction)
            .or_insert_with(|| self.function.map(place).into_iter().collect())
            .clone()
    }
}
