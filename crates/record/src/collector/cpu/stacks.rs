//! The functions and stacks of all processes, each defined once.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;
use wavetap_formats::journal::JournalWriter;
use wavetap_model::*;
use wavetap_symbols::{Binary, Home};

/// They stay in memory, here and in every reader.
const MAX_STACKS: usize = 2_000_000;

#[derive(Default)]
pub struct Stacks {
    /// By device, inode and time of change, since a build may replace a file between two programs.
    binaries: HashMap<[u64; 3], Option<Rc<Binary>>>,
    functions: HashMap<Function, FunctionId>,
    ids: HashMap<Stack, StackId>,
    all: IdList<StackId, Stack>,
    /// How many the journal has.
    defined: usize,
    pub is_full: bool,
}

impl Stacks {
    pub fn binary(&mut self, path: &Path, home: Option<&Home>) -> Option<Rc<Binary>> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        let key = [file.dev(), file.ino(), (file.ctime() as u64) << 30 ^ file.ctime_nsec() as u64];
        self.binaries.entry(key).or_insert_with(|| Binary::open(path, home).map(Rc::new)).clone()
    }

    pub fn function(&mut self, function: Function, journal: &mut JournalWriter) -> FunctionId {
        let next = FunctionId::from_index(self.functions.len());
        *self.functions.entry(function).or_insert_with_key(|function| {
            journal.define(&Definition::Function(next, function.clone()));
            next
        })
    }

    /// Past the limit, a new frame counts for its caller. `define` must come before the id is used.
    #[inline]
    pub fn enter(&mut self, caller: Option<StackId>, function: FunctionId, line: u32) -> StackId {
        let stack = Stack { caller, function, line };
        match (self.ids.get(&stack), caller) {
            (Some(known), _) => *known,
            (None, Some(caller)) if self.ids.len() >= MAX_STACKS => {
                self.is_full = true;
                caller
            }
            _ => self.enter_past_limit(caller, function, line),
        }
    }

    /// For those who keep to a limit of their own.
    pub fn enter_past_limit(&mut self, caller: Option<StackId>, function: FunctionId, line: u32) -> StackId {
        *self.ids.entry(Stack { caller, function, line }).or_insert_with_key(|stack| self.all.push(*stack))
    }

    /// `stack` or the nearest of its callers that is in `function`.
    pub fn find_on_path(&self, stack: StackId, function: FunctionId) -> Option<StackId> {
        std::iter::successors(Some(stack), |id| self.all[*id].caller)
            .find(|id| self.all[*id].function == function)
    }

    pub fn remark(&mut self, caller: Option<StackId>, name: &str, journal: &mut JournalWriter) -> StackId {
        let function = self.function(Function::remark(name), journal);
        self.enter(caller, function, 0)
    }

    pub fn define(&mut self, journal: &mut JournalWriter) {
        while let Some(first) = self.all.values().get(self.defined) {
            let chain = (self.defined..).zip(&self.all.values()[self.defined..]);
            let chain = chain.take_while(|(id, stack)| {
                *id == self.defined || stack.caller == Some(StackId::from_index(id - 1))
            });
            let frames: Vec<_> = chain.map(|(_, stack)| (stack.function, stack.line)).collect();
            let id = StackId::from_index(self.defined);
            self.defined += frames.len();
            journal.define(&Definition::Stacks(id, first.caller, frames));
        }
    }

    /// The part of `stack` whose functions `other` was in too, having called them from the same lines.
    pub fn shared(&self, stack: StackId, other: StackId) -> Option<StackId> {
        let [own, other] = [stack, other]
            .map(|stack| Vec::from_iter(std::iter::successors(Some(stack), |id| self.all[*id].caller)));
        let pairs = own.into_iter().rev().zip(other.into_iter().rev());
        let key = |id: StackId| (self.all[id].caller, self.all[id].function);
        pairs.take_while(|(own, other)| key(*own) == key(*other)).last().map(|(own, _)| own)
    }
}
