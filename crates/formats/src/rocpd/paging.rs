//! What rocpd keeps of a page or queue event besides its region: details, and for AMD's a counter's value.

use rusqlite::Result;
use serde_json::{Value, json};
use wavetap_model::{Paging, PagingKind};

use super::schema::Rows;
use crate::amd::{Agents, kfd_kind};

/// rocprofv3 numbers these counters from here, in this order.
const FIRST_COUNTER: u64 = 0x7000_0000_0000_0000;
const COUNTERS: [&str; 8] = [
    "KFD_EVENT_PAGE_MIGRATE",
    "KFD_EVENT_PAGE_FAULT",
    "KFD_EVENT_QUEUE",
    "KFD_EVENT_UNMAP_FROM_GPU",
    "KFD_EVENT_DROPPED_EVENTS",
    "KFD_PAGE_MIGRATE",
    "KFD_PAGE_FAULT",
    "KFD_QUEUE",
];

pub fn save_counters(rows: &Rows, [node, process]: [u64; 2]) -> Result<()> {
    (FIRST_COUNTER..).zip(COUNTERS).try_for_each(|(id, name)| {
        let columns =
            "id, nid, pid, name, symbol, description, component, value_type, block, is_constant, is_derived";
        rows.add(
            "info_pmc",
            columns,
            (id, node, process, name, name, "Reported by the driver", "rocm", "ABS", "KFD", 0, 0),
        )
    })
}

/// The event's `extdata`, and the id and value of its counter if it has one.
pub fn describe(paging: &Paging, agents: &Agents) -> (Value, Option<[u64; 2]>) {
    let (Paging { kind, address, amount, .. }, agent) = (*paging, agents.get(paging.device).id);
    let is_fault = matches!(kind, PagingKind::CpuFault | PagingKind::GpuFault);
    let Some(place) = COUNTERS.iter().position(|name| *name == kfd_kind(paging)) else {
        let unit = if is_fault { "faults" } else { "size" };
        return (json!({ "kind": kind.label(), "address": address, unit: amount, "agent_id": agent }), None);
    };
    let end = address.saturating_add(amount);
    let data = match (paging.ends(), kind) {
        (Some((source, destination)), _) => json!({
            "start_address": address, "end_address": end, "src_agent_id": agents.get(source).id,
            "dst_agent_id": agents.get(destination).id, "error_code": 0,
        }),
        (_, PagingKind::Unmap) => json!({ "agent_id": agent, "start_address": address, "end_address": end }),
        _ if is_fault => json!({ "agent_id": agent, "address": address }),
        _ => json!({ "agent_id": agent }),
    };
    let counter = [FIRST_COUNTER + place as u64, if is_fault { address } else { amount }];
    (json!({ "kfd": { "record": { "index": place + 1, "data": data } } }), Some(counter))
}
