//! The definitions of a recording, by id.

use crate::*;

#[derive(Debug, Default)]
pub struct Catalog {
    pub runs: IdList<RunId, Run>,
    pub names: IdList<NameId, Box<str>>,
    pub processes: IdList<ProcessId, Process>,
    pub threads: IdList<ThreadId, Thread>,
    pub devices: IdList<DeviceId, Device>,
    pub streams: IdList<StreamId, Stream>,
    pub scopes: IdList<ScopeId, Scope>,
    pub losses: Vec<Loss>,
    pub notes: Vec<Note>,
}

/// An id was used before its definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownId;

impl Catalog {
    pub fn name(&self, id: NameId) -> &str {
        &self.names[id]
    }

    /// The scope and those around it, innermost first.
    pub fn enclosing(&self, scope: ScopeId) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(&self.scopes[scope]), |scope| {
            scope.parent.map(|parent| &self.scopes[parent])
        })
    }

    /// The name of the innermost range that was open at the call.
    pub fn range_of(&self, origin: &Origin) -> Option<NameId> {
        origin.scope.map(|scope| self.scopes[scope].name)
    }
}
