//! One process's devices, by the vendor's numbers.

use std::collections::BTreeMap;

use foldhash::HashMap;
use wavetap_model::{Device, DeviceId, NameId, Node};
use wavetap_wire::record::{self, NO_DEVICE};

use super::sink::Sink;

#[derive(Default)]
pub struct Devices(HashMap<u32, DeviceId>);

impl Devices {
    pub fn define_nvidia(&mut self, device: record::Device, name: NameId, sink: &mut Sink) {
        let uuid = device.uuid.iter().flat_map(|half| half.to_le_bytes());
        let id = sink.device(Device {
            index: None,
            vendor: "NVIDIA".into(),
            name: sink.text(name).into(),
            architecture: format!("sm_{}{}", device.major, device.minor),
            uuid: uuid.map(|byte| format!("{byte:02x}")).collect(),
            memory_bytes: device.memory_bytes,
            compute_units: device.compute_units,
            node: None,
        });
        self.0.insert(device.index, id);
    }

    pub fn define_amd(&mut self, description: NameId, sink: &mut Sink) -> Option<()> {
        let mut lines: BTreeMap<_, _> =
            sink.text(description).lines().filter_map(|line| line.split_once('=')).collect();
        let [vendor, architecture, product, model, uuid] =
            ["vendor_name", "name", "product_name", "model_name", "uuid"]
                .map(|key| lines.remove(key).unwrap_or_default());
        let mut properties: BTreeMap<String, u64> =
            lines.into_iter().filter_map(|(key, value)| Some((key.into(), value.parse().ok()?))).collect();
        let (number, is_cpu) = (*properties.get("node_id")? as u32, properties.remove("type")? == 1);
        let device = Device {
            index: None,
            vendor: vendor.into(),
            name: if product.is_empty() { architecture } else { product }.into(),
            architecture: architecture.into(),
            uuid: if uuid.bytes().all(|digit| digit == b'0') { "" } else { uuid }.into(),
            memory_bytes: properties.remove("memory_bytes")?,
            compute_units: *properties.get("cu_count")? as u32,
            node: Some(Node { host: sink.host.clone(), number, is_cpu, model: model.into(), properties }),
        };
        self.0.insert(number, sink.device(device));
        Some(())
    }

    pub fn id(&mut self, number: u32, sink: &mut Sink) -> DeviceId {
        let undescribed = || sink.device(Device { name: format!("device {number}"), ..Device::default() });
        *self.0.entry(number).or_insert_with(undescribed)
    }

    pub fn id_if_named(&mut self, number: u32, sink: &mut Sink) -> Option<DeviceId> {
        (number != NO_DEVICE).then(|| self.id(number, sink))
    }
}
