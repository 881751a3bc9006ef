//! The rows of agents, of the code objects loaded onto them, and of the kernels in those.

use rusqlite::{Result, params};
use wavetap_model::*;

use super::schema::Rows;
use crate::amd::{Translator, code_object_record};
use crate::output::Members;

pub fn save_agents(rows: &Rows, translator: &Translator, [node, process]: [u64; 2]) -> Result<()> {
    translator.agents.all().try_for_each(|agent| {
        let ([absolute, logical, of_type], [name, vendor, product, model]) = (agent.indices(), agent.names());
        let (id, kind, pci_id, more) =
            (agent.id, agent.kind(), agent.property("device_id"), agent.record().to_string());
        rows.add(
            "info_agent",
            "id, nid, pid, type, absolute_index, logical_index, type_index, uuid, name, model_name,
            vendor_name, product_name, user_name, extdata",
            (
                id, node, process, kind, absolute, logical, of_type, pci_id, name, model, vendor, product,
                product, more,
            ),
        )
    })
}

pub fn save_kernels(
    rows: &Rows,
    Translator { agents, kernels, .. }: &Translator,
    owners: &IdList<ProcessId, [u64; 2]>,
    catalog: &Catalog,
    members: &Members,
) -> Result<()> {
    let (code_objects, symbols) = kernels.modules(catalog, members);
    for (id, loaded @ CodeObject { uri, load_base, load_size, load_delta, .. }) in (1..).zip(&code_objects) {
        let ([node, process], agent) = (owners[loaded.process], agents.get(Some(loaded.device)).id);
        let storage = (!uri.is_empty()).then_some(if loaded.memory.is_some() { "MEMORY" } else { "FILE" });
        let more = code_object_record(id, loaded, agents).to_string();
        rows.add(
            "info_code_object",
            "id, nid, pid, agent_id, uri, load_base, load_size, load_delta, storage_type, extdata",
            (id, node, process, agent, uri, *load_base as i64, *load_size as i64, load_delta, storage, more),
        )?;
    }
    for (id, (kernel, code_object)) in (1..).zip(symbols) {
        let ([node, process], symbol) = (owners[kernel.process], kernel.symbol);
        #[rustfmt::skip]
        let values = params![
            id, node, process, code_object, catalog.name(symbol.name), kernel.formatted,
            symbol.descriptor_address as i64,
            symbol.argument_bytes, symbol.argument_alignment, symbol.shared_bytes, symbol.local_bytes,
            symbol.scalar_registers, symbol.vector_registers, symbol.accumulation_registers,
            kernel.record(id, code_object, catalog).to_string(),
        ];
        rows.add(
            "info_kernel_symbol",
            "id, nid, pid, code_object_id, kernel_name, display_name, kernel_object, kernarg_segment_size,
            kernarg_segment_alignment, group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count,
            accum_vgpr_count, extdata",
            values,
        )?;
    }
    Ok(())
}
