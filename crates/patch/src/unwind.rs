//! What `.eh_frame` tells of a function: its extent, where it has no frame, and its landing pads.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, DwEhPe, EhFrame, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Reader, UnwindContext, UnwindSection, X86_64,
};
use object::LittleEndian as LE;
use object::read::elf::SectionHeader as _;

use crate::Module;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Unwind<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    context: Box<UnwindContext<usize>>,
}

pub struct Description {
    /// Where the return address is on top of the stack, in order.
    pub frameless: Vec<Range<u64>>,
    /// `None` if they could not be read.
    pub landing_pads: Option<Vec<u64>>,
    pub is_signal_return: bool,
}

impl<'a> Unwind<'a> {
    pub fn of(module: &Module<'a>) -> Unwind<'a> {
        let section = module.section(".eh_frame");
        let bytes = section.and_then(|section| section.data(LE, module.bytes).ok()).unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame(section.map_or(0, |section| section.sh_addr(LE)));
        Unwind { section: EhFrame::new(bytes, LittleEndian), bases, context: Box::default() }
    }

    /// The code of each entry and its offset, in the order of the section.
    pub fn entries(&self) -> Vec<(Range<u64>, u32)> {
        let (mut entries, mut found) = (self.section.entries(&self.bases), Vec::new());
        let mut last: Option<CommonInformationEntry<Bytes>> = None;
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(entry) = entry else { continue };
            let entry = entry.parse(|section, bases, offset| match &last {
                Some(common) if common.offset() == offset.0 => Ok(common.clone()),
                _ => section.cie_from_offset(bases, offset).inspect(|common| last = Some(common.clone())),
            });
            found.extend(
                entry.map(|entry| (entry.initial_address()..entry.end_address(), entry.offset() as u32)),
            );
        }
        found
    }

    pub fn describe(&mut self, module: &Module, offset: u32) -> Option<Description> {
        let Unwind { section, bases, context } = self;
        let entry =
            section.fde_from_offset(bases, EhFrameOffset(offset as usize), EhFrame::cie_from_offset).ok()?;
        let (mut rows, mut frameless) = (entry.rows(section, bases, context).ok()?, Vec::new());
        while let Some(row) = rows.next_row().ok()? {
            if *row.cfa() == (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }) {
                frameless.push(row.start_address()..row.end_address());
            }
        }
        let (landing_pads, is_signal_return) = (landing_pads(module, &entry), entry.is_signal_trampoline());
        Some(Description { frameless, landing_pads, is_signal_return })
    }
}

/// From the table of call sites, which GCC and LLVM write alike for every language.
fn landing_pads(module: &Module, entry: &FrameDescriptionEntry<Bytes>) -> Option<Vec<u64>> {
    let address = match entry.lsda() {
        None | Some(gimli::Pointer::Direct(0)) => return Some(Vec::new()),
        Some(pointer) => pointer.direct().ok()?,
    };
    let mut table = Bytes::new(module.at(address), LittleEndian);
    let base = match DwEhPe(table.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => entry.initial_address(),
        form if form.application() == gimli::DW_EH_PE_pcrel => {
            (address + 1).wrapping_add(number(&mut table, form)?)
        }
        form => number(&mut table, form).filter(|_| module.is_fixed())?,
    };
    if DwEhPe(table.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        table.read_uleb128().ok()?;
    }
    let (form, length) = (DwEhPe(table.read_u8().ok()?), table.read_uleb128().ok()?);
    let (mut sites, mut pads) = (table.split(length as usize).ok()?, Vec::new());
    while !sites.is_empty() {
        let [start, _, pad] = [(); 3].map(|()| number(&mut sites, form));
        sites.read_uleb128().ok()?;
        // The parts of a split function share one list, and each part's runs on into the next's.
        if start? >= entry.len() {
            break;
        }
        pads.extend(Some(pad?).filter(|pad| *pad != 0).map(|pad| base.wrapping_add(pad)));
    }
    Some(pads)
}

fn number(bytes: &mut Bytes, form: DwEhPe) -> Option<u64> {
    match form.format() {
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => bytes.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => bytes.read_i32().ok().map(|number| number as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => bytes.read_u64().ok(),
        _ => None,
    }
}
