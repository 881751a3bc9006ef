//! Sends each stack, frame and module once.

use foldhash::{HashMap, HashSet};
use wavetap_model::{Catalog, FunctionKind, Id, StackId};

use super::proto::{Callstack, Frame, InternedData, InternedText, Mapping};

#[derive(Default)]
pub struct Stacks {
    sent: HashSet<StackId>,
    modules: HashMap<String, u64>,
    /// By module and label, and by the function and line that give those.
    frames: HashMap<(u64, String), u64>,
    places: HashMap<(usize, u32), u64>,
}

impl Stacks {
    pub fn intern(&mut self, stack: StackId, catalog: &Catalog, fresh: &mut Option<InternedData>) -> u64 {
        let iid = u64::from(stack.0) + 1;
        if self.sent.insert(stack) {
            let (fresh, callers) = (
                fresh.get_or_insert_default(),
                std::iter::successors(Some(stack), |id| catalog.stacks[*id].caller),
            );
            let mut frame_ids: Vec<_> = callers.map(|id| self.frame(id, catalog, fresh)).collect();
            frame_ids.reverse();
            fresh.callstacks.push(Callstack { iid, frame_ids });
        }
        iid
    }

    fn frame(&mut self, id: StackId, catalog: &Catalog, fresh: &mut InternedData) -> u64 {
        let (stack, Stacks { modules, frames, places, .. }) = (catalog.stacks[id], self);
        *places.entry((stack.function.index(), stack.line)).or_insert_with(|| {
            let function = &catalog.functions[stack.function];
            let path = if function.kind == FunctionKind::Python { &function.file } else { &function.module };
            let [next_module, iid] = [modules.len(), frames.len()].map(|count| count as u64 + 1);
            let mapping_id = *modules.entry(path.clone()).or_insert_with(|| {
                fresh
                    .mapping_paths
                    .push(InternedText { iid: next_module, text: path.trim_start_matches('/').into() });
                fresh.mappings.push(Mapping { iid: next_module, path_string_id: next_module });
                next_module
            });
            *frames.entry((mapping_id, function.label(stack.line))).or_insert_with_key(|(_, label)| {
                fresh.function_names.push(InternedText { iid, text: label.clone() });
                fresh.frames.push(Frame { iid, function_name_id: iid, mapping_id, rel_pc: iid });
                iid
            })
        })
    }
}
