//! The header in front of each compressed block.

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64;

pub const DEFINITIONS: u32 = 1;
pub const EVENTS: u32 = 2;

/// Far above what the writer makes, and low enough that a false header cannot exhaust memory.
pub const MAX_BLOCK_BYTES: u32 = 64 << 20;
pub const MAX_BLOCK_EVENTS: u32 = 1 << 18;

/// Little-endian, as is every machine that wavetap runs on.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BlockHeader {
    pub kind: u32,
    pub count: u32,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// The earliest start and latest end among the events.
    pub first: u64,
    pub last: u64,
    pub payload_checksum: u64,
    pub header_checksum: u64,
}

const _: () = assert!(size_of::<BlockHeader>() == 48 && cfg!(target_endian = "little"));

impl BlockHeader {
    pub fn with_checksums(mut self, payload: &[u8]) -> Self {
        self.stored_bytes = payload.len() as u32;
        self.payload_checksum = xxh3_64(payload);
        self.header_checksum = self.own_checksum();
        self
    }

    pub fn is_sound(&self) -> bool {
        self.header_checksum == self.own_checksum()
            && self.stored_bytes.max(self.plain_bytes) <= MAX_BLOCK_BYTES
            && self.count <= MAX_BLOCK_EVENTS
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        self.payload_checksum == xxh3_64(payload)
    }

    fn own_checksum(&self) -> u64 {
        xxh3_64(&bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, header_checksum)])
    }
}
