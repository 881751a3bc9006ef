//! Kernel symbols and code objects. JSON lists them by id, so ids count from 1 with no gaps.

use foldhash::HashMap;
use serde_json::{Value, json};
use wavetap_model::*;
use wavetap_symbols::{demangle, truncate};

use super::Agents;
use crate::KernelNames;
use crate::output::Members;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Symbol(SymbolId),
    Nvidia(ProcessId, DeviceId, NameId, Resources),
}

pub struct KernelInfo {
    pub process: ProcessId,
    device: DeviceId,
    /// Mangled, and without the ending `.kd`.
    name: NameId,
    pub symbol: Symbol,
    /// As the user wants it shown.
    pub formatted: String,
}

impl KernelInfo {
    /// The SDK's record.
    pub fn record(&self, id: u64, code_object: u64, catalog: &Catalog) -> Value {
        let (symbol, demangled) = (&self.symbol, demangle(catalog.name(self.name)));
        json!({
            "size": 88, "kernel_id": id, "code_object_id": code_object, "kernel_name": catalog.name(symbol.name),
            "kernel_object": symbol.descriptor_address, "kernarg_segment_size": symbol.argument_bytes,
            "kernarg_segment_alignment": symbol.argument_alignment, "group_segment_size": symbol.shared_bytes,
            "private_segment_size": symbol.local_bytes, "sgpr_count": symbol.scalar_registers,
            "arch_vgpr_count": symbol.vector_registers, "accum_vgpr_count": symbol.accumulation_registers,
            "kernel_code_entry_byte_offset": symbol.entry_address.wrapping_sub(symbol.descriptor_address) as i64,
            "kernel_address": { "handle": symbol.entry_address }, "formatted_kernel_name": self.formatted,
            "demangled_kernel_name": demangled, "truncated_kernel_name": truncate(&demangled),
        })
    }
}

pub fn code_object_record(id: u64, code_object: &CodeObject, agents: &Agents) -> Value {
    let CodeObject { device, uri, load_base, load_size, load_delta, memory, .. } = code_object;
    let (memory_base, memory_size) = memory.unwrap_or_default();
    json!({
        "size": 88, "code_object_id": id, "agent_id": { "handle": agents.get(Some(*device)).id }, "uri": uri,
        "load_base": load_base, "load_size": load_size, "load_delta": load_delta,
        "storage_type": if uri.is_empty() { 0 } else { 1 + u8::from(memory.is_some()) },
        "memory_base": memory_base, "memory_size": memory_size,
    })
}

pub struct Kernels {
    names: KernelNames,
    ids: HashMap<Key, u64>,
    list: Vec<KernelInfo>,
}

impl Kernels {
    pub fn new(names: KernelNames) -> Kernels {
        Kernels { names, ids: HashMap::default(), list: Vec::new() }
    }

    pub fn id(&mut self, kernel: &Kernel, catalog: &Catalog) -> u64 {
        let (Stream { process, device, .. }, name) = (catalog.streams[kernel.work.stream], kernel.name);
        let resources = Resources { dynamic_shared_bytes: 0, ..kernel.resources };
        let key = kernel
            .dispatch
            .map_or(Key::Nvidia(process, device, name, resources), |run| Key::Symbol(run.symbol));
        *self.ids.entry(key).or_insert_with(|| {
            let Resources {
                registers: vector_registers, static_shared_bytes: shared_bytes, local_bytes, ..
            } = resources;
            let symbol = match key {
                Key::Symbol(id) => catalog.symbols[id],
                Key::Nvidia(..) => {
                    Symbol { name, vector_registers, shared_bytes, local_bytes, ..Symbol::default() }
                }
            };
            let formatted = match self.names {
                KernelNames::Mangled => catalog.name(symbol.name).into(),
                KernelNames::Truncated => truncate(&demangle(catalog.name(name))).into(),
                KernelNames::Readable | KernelNames::Demangled => demangle(catalog.name(name)).into(),
            };
            self.list.push(KernelInfo { process, device, name, symbol, formatted });
            self.list.len() as u64
        })
    }

    pub fn get(&self, id: u64) -> &KernelInfo {
        &self.list[id as usize - 1]
    }

    /// The code objects in the order of their ids, and the kernels in theirs, each with its code object's.
    pub fn modules(
        &self,
        catalog: &Catalog,
        members: &Members,
    ) -> (Vec<CodeObject>, Vec<(&KernelInfo, u64)>) {
        let loaded =
            || catalog.code_objects.iter().filter(|(_, code_object)| members.has(code_object.process));
        let ids: HashMap<_, _> = loaded().map(|(id, _)| id).zip(1..).collect();
        let mut code_objects: Vec<_> = loaded().map(|(_, code_object)| code_object.clone()).collect();
        // A symbol needs a code object. CUDA's are not traced, so each process and device has one for all.
        let mut made_up = HashMap::default();
        let with_code_object = |kernel: &KernelInfo| {
            let KernelInfo { process, device, symbol, .. } = *kernel;
            symbol.code_object.and_then(|id| ids.get(&id).copied()).unwrap_or_else(|| {
                *made_up.entry((process, device)).or_insert_with(|| {
                    code_objects.push(CodeObject { process, device, ..CodeObject::default() });
                    code_objects.len() as u64
                })
            })
        };
        let kernels = self.list.iter().zip(self.list.iter().map(with_code_object)).collect();
        (code_objects, kernels)
    }
}
