//! Writes the trampolines, and the edits that lead to them.

use std::collections::BTreeMap;

use wavetap_wire::probes::{Detour, Edit, Layout, Row};

use super::doors::{Door, HOP_BYTES, JUMP_BYTES};
use super::sites::When;
use super::{Patches, Probe, Probed};
use crate::Survey;
use crate::survey::{Flow, Instruction, decoder};

const RED_ZONE: u32 = 128;
const JMP: u8 = 0xe9;
const SHORT_JMP: u8 = 0xeb;
const INT3: u8 = 0xcc;
/// `lea rsp, [rsp - 128]` and back, which keep the flags.
const BELOW_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
const BACK_ABOVE_RED_ZONE: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
const PUSH_RCX: [u8; 1] = [0x51];
const POP_RCX: [u8; 1] = [0x59];
/// Each of these is followed by a distance.
const LOAD_RCX: [u8; 3] = [0x48, 0x8b, 0x0d];
const STORE_RCX: [u8; 3] = [0x48, 0x89, 0x0d];
const ADDRESS_TO_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];

pub struct Emitter<'a> {
    survey: &'a Survey<'a>,
    pub patches: Patches,
    /// Of the function at hand: each moved instruction's offset, and the distances that are to lead to one.
    labels: BTreeMap<usize, u32>,
    pending: Vec<(u32, usize)>,
}

impl<'a> Emitter<'a> {
    pub fn new(survey: &'a Survey<'a>, layout: Layout) -> Emitter<'a> {
        Emitter {
            survey,
            patches: Patches { layout, ..Patches::default() },
            labels: BTreeMap::new(),
            pending: Vec::new(),
        }
    }

    pub fn function(&mut self, probed: &Probed) {
        let (code, moves) = (&self.survey.code, &probed.moves);
        let mut called = 0;
        self.labels.clear();
        for &place in &moves.moved {
            let instruction = code.instructions[place];
            if Some(place) == probed.entry {
                called = self.here();
                self.probes(probed, place, When::Called, instruction.address);
            }
            self.labels.insert(place, self.here());
            self.probes(probed, place, When::Before, instruction.address);
            self.instruction(probed, place);
            if instruction.falls_through() && !instruction.is_call() {
                self.probes(probed, place, When::FallingThrough, instruction.end());
                let goes_on = moves.moved.contains(&(place + 1))
                    && Some(place + 1) != probed.entry
                    && code.instructions[place + 1].address == instruction.end();
                if !goes_on {
                    self.put(instruction.end(), 0, &[JMP]);
                    self.distance_to_module(instruction.end());
                }
            }
        }
        for (field, place) in std::mem::take(&mut self.pending) {
            self.set_distance(field, self.labels[&place]);
        }
        self.lead_in(probed, called);
    }

    /// `called` is where a call of the function goes on.
    fn lead_in(&mut self, probed: &Probed, called: u32) {
        let (code, moves, first_edit) = (&self.survey.code, &probed.moves, self.patches.edits.len());
        for &place in &moves.moved {
            let address = code.instructions[place].address;
            let offset = if Some(place) == probed.entry { called } else { self.labels[&place] };
            match moves.doors.get(&place) {
                None => self.patches.detours.push(Detour { address, offset }),
                Some(Door::Jump) => self.edit(address, &[JMP], Some(offset)),
                Some(&Door::Hop(island)) => {
                    self.edit(address, &[SHORT_JMP, island.wrapping_sub(address + HOP_BYTES) as u8], None);
                    self.edit(island, &[JMP], Some(offset));
                    self.patches.islands.push(Row { place: island, origin: address, pushed: 0 });
                }
                Some(Door::Trap) => {
                    self.edit(address, &[INT3], None);
                    self.patches.traps.push(Detour { address, offset });
                }
            }
        }
        for branch in moves.redirected.iter().map(|place| code.instructions[*place]) {
            let target = probed.own_target(self.survey, branch).map(|target| self.labels[&target]);
            self.edit(branch.end() - 4, &[], target);
        }
        if probed.has_trap() {
            self.patches.late_edits.extend(self.patches.edits.drain(first_edit..));
        }
    }

    fn edit(&mut self, address: u32, start: &[u8], offset: Option<u32>) {
        let length = start.len() + if offset.is_some() { 4 } else { 0 };
        let mut edit =
            Edit { address, length: length as u8, leads_out: offset.is_some().into(), ..Edit::default() };
        edit.before[..length].copy_from_slice(&self.survey.module.at(address.into())[..length]);
        edit.after[..start.len()].copy_from_slice(start);
        if let Some(offset) = offset {
            let distance = self.address_of(offset).wrapping_sub(address + length as u32);
            edit.after[start.len()..length].copy_from_slice(&distance.to_le_bytes());
        }
        self.patches.edits.push(edit);
    }

    fn instruction(&mut self, probed: &Probed, place: usize) {
        let instruction @ Instruction { address, target, .. } = self.survey.code.instructions[place];
        let mut decoder = decoder(self.survey.module, address..instruction.end());
        let decoded = decoder.decode();
        let mut bytes = self.survey.module.at(address.into())[..decoded.len()].to_vec();
        let pushed = if instruction.is_call() { self.push_return_address(instruction) } else { 0 };
        match instruction.flow {
            Flow::Call => {
                self.put(address, pushed, &[JMP]);
                return self.distance_to_module(target);
            }
            Flow::Jump => return self.take_branch(probed, place),
            Flow::Branch => {
                // iced numbers the conditions as the processor does, from one.
                let condition = decoded.condition_code() as u8 - 1;
                if probed.probes(place, When::Taken).next().is_none() {
                    self.put(address, 0, &[0x0f, 0x80 | condition]);
                    return self.distance_to_target(probed, instruction);
                }
                self.put(address, 0, &[0x0f, 0x80 | condition ^ 1, 0, 0, 0, 0]);
                let field = self.here() - 4;
                self.take_branch(probed, place);
                return self.set_distance(field, self.here());
            }
            // No prefix is 0xff, and the next byte's middle bits make the call a jump.
            Flow::CallIndirect => bytes
                .iter_mut()
                .skip_while(|byte| **byte != 0xff)
                .skip(1)
                .take(1)
                .for_each(|byte| *byte ^= 0x30),
            _ => {}
        }
        let start = self.here();
        self.put(address, pushed, &bytes);
        if decoded.is_ip_rel_memory_operand() {
            let field = start + decoder.get_constant_offsets(&decoded).displacement_offset() as u32;
            let distance =
                (decoded.ip_rel_memory_address() as u32).wrapping_sub(self.address_of(self.here()));
            self.patches.code[field as usize..][..4].copy_from_slice(&distance.to_le_bytes());
            self.patches.fixups.push(field);
        }
    }

    /// A moved call still pushes its original return address. Gives the bytes pushed.
    fn push_return_address(&mut self, call: Instruction) -> u32 {
        // A real call keeps the processor's prediction of returns in step. Some take one of distance zero for no call.
        self.put(call.address, 0, &[0xe8, 1, 0, 0, 0, INT3]);
        self.put(call.address, 8, &PUSH_RCX);
        self.put(call.address, 16, &ADDRESS_TO_RCX);
        self.distance_to_module(call.end());
        // mov [rsp + 8], rcx
        self.put(call.address, 16, &[0x48, 0x89, 0x4c, 0x24, 0x08]);
        self.put(call.address, 16, &POP_RCX);
        8
    }

    fn take_branch(&mut self, probed: &Probed, place: usize) {
        let branch = self.survey.code.instructions[place];
        self.probes(probed, place, When::Taken, branch.address);
        self.put(branch.address, 0, &[JMP]);
        self.distance_to_target(probed, branch);
    }

    fn probes(&mut self, probed: &Probed, place: usize, when: When, origin: u32) {
        for probe in probed.probes(place, when) {
            let (layout, saved) = (self.patches.layout, RED_ZONE + 8);
            self.put(origin, 0, &BELOW_RED_ZONE);
            self.put(origin, RED_ZONE, &PUSH_RCX);
            self.put(origin, saved, &LOAD_RCX);
            match probe {
                Probe::Report(step, region) => {
                    self.distance_to(layout.base);
                    // jrcxz past the next two; push imm32; call [rcx]
                    self.put(origin, saved, &[0xe3, 7, 0x68]);
                    self.patches.code.extend((region << 8 | step as u32).to_le_bytes());
                    // The row of a return address is that of its call.
                    self.put(origin, saved + 8, &[0xff, 0x11]);
                }
                Probe::Count(counter) => {
                    let address = layout.counters() as u32 + 8 * counter;
                    self.distance_to(address);
                    // lea rcx, [rcx + 1]
                    self.put(origin, saved, &[0x48, 0x8d, 0x49, 0x01]);
                    self.put(origin, saved, &STORE_RCX);
                    self.distance_to(address);
                }
            }
            self.put(origin, saved, &POP_RCX);
            self.put(origin, RED_ZONE, &BACK_ABOVE_RED_ZONE);
        }
    }

    fn here(&self) -> u32 {
        self.patches.code.len() as u32
    }

    fn address_of(&self, offset: u32) -> u32 {
        (self.patches.layout.code() as u32).wrapping_add(offset)
    }

    fn put(&mut self, origin: u32, pushed: u32, bytes: &[u8]) {
        if self.patches.rows.last().is_none_or(|last| (last.origin, last.pushed) != (origin, pushed)) {
            self.patches.rows.push(Row { place: self.here(), origin, pushed });
        }
        self.patches.code.extend(bytes);
    }

    fn distance_to(&mut self, address: u32) {
        let distance = address.wrapping_sub(self.address_of(self.here() + 4));
        self.patches.code.extend(distance.to_le_bytes());
    }

    fn distance_to_module(&mut self, address: u32) {
        self.patches.fixups.push(self.here());
        self.distance_to(address);
    }

    fn distance_to_target(&mut self, probed: &Probed, branch: Instruction) {
        match probed.own_target(self.survey, branch).filter(|target| probed.moves.moved.contains(target)) {
            Some(target) => {
                self.pending.push((self.here(), target));
                self.patches.code.extend([0; 4]);
            }
            None => self.distance_to_module(branch.target),
        }
    }

    fn set_distance(&mut self, field: u32, offset: u32) {
        let distance = offset.wrapping_sub(field + JUMP_BYTES - 1);
        self.patches.code[field as usize..][..4].copy_from_slice(&distance.to_le_bytes());
    }
}
