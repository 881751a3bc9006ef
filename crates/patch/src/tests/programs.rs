//! Random machine code that always ends, with short instructions, little padding and many branches.
//!
//! `eax` and `edx` hold the result, which depends on the flags and the red zone. `rdi` is fuel for loops and calls, and
//! each function counts its calls in the array at `r8`.

use object::elf::*;
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use proptest::prelude::*;

const TEXT: usize = 0x100;
const PLAIN: [&[u8]; 9] = [
    b"\xf5",                                     // cmc
    b"\x92",                                     // xchg eax, edx
    b"\x90",                                     // nop
    b"\xd1\xc0",                                 // rol eax, 1
    b"\x11\xc2",                                 // adc edx, eax
    b"\x83\xd0\x6b",                             // adc eax, 107
    b"\x05\x79\x37\x9e\x71",                     // add eax, 0x719e3779
    b"\x89\x44\x24\x80\xf5\x13\x54\x24\x80",     // through the red zone
    b"\x89\xc1\x83\xf0\x55\xd1\xd9\x8d\x04\x08", // through ecx
];
/// `dec rdi`, and `js` with a distance to follow.
const BURN_FUEL: [u8; 4] = [0x48, 0xff, 0xcf, 0x78];

/// Each number picks one of the steps or functions that it may lead to.
#[derive(Clone, Debug)]
enum Step {
    Plain(usize),
    ReadConstant,
    /// With a condition, or none from 16 on; and whether it is short if it can be.
    Forward(usize, u8, bool),
    Back(usize),
    Table([usize; 2]),
    Call(usize),
    CallThroughRegister(usize),
    TailCall(usize, u8),
    Return,
}

#[derive(Clone, Debug)]
pub struct Source(Vec<(Vec<usize>, Vec<Step>, usize)>);

pub struct Program {
    pub file: Vec<u8>,
    pub entries: Vec<u32>,
}

pub fn programs() -> impl Strategy<Value = Source> {
    let number = || 0..64usize;
    let step = prop_oneof![
        8 => (0..PLAIN.len()).prop_map(Step::Plain),
        1 => Just(Step::ReadConstant),
        6 => (number(), 0..18u8, prop::bool::weighted(0.8)).prop_map(|(to, when, short)| Step::Forward(to, when, short)),
        1 => number().prop_map(Step::Back),
        1 => [number(), number()].prop_map(Step::Table),
        3 => number().prop_map(Step::Call),
        1 => number().prop_map(Step::CallThroughRegister),
        1 => (number(), 0..20u8).prop_map(|(to, when)| Step::TailCall(to, when)),
        2 => Just(Step::Return),
    ];
    let function = (
        prop::collection::vec(0..64usize, 0..3),
        prop::collection::vec(step, 0..14),
        prop_oneof![Just(0), 0..12usize],
    );
    prop::collection::vec(function, 1..6).prop_map(Source)
}

/// A function and a step in it; `None` is its entry.
type Label = (usize, Option<usize>);

#[derive(Default)]
struct Assembler {
    code: Vec<u8>,
    labels: std::collections::BTreeMap<Label, usize>,
    /// Where a distance ends, its width, and where it leads.
    distances: Vec<(usize, usize, Label)>,
    tables: Vec<(usize, [Label; 2])>,
}

impl Assembler {
    fn lead(&mut self, start: &[u8], width: usize, to: Label) {
        self.code.extend(start.iter().chain(&[0; 4][..width]));
        self.distances.push((self.code.len(), width, to));
    }

    fn branch(&mut self, when: u8, is_short: bool, to: Label) {
        match (when, is_short) {
            (0..16, true) => self.lead(&[0x70 | when], 1, to),
            (0..16, false) => self.lead(&[0x0f, 0x80 | when], 4, to),
            (_, true) => self.lead(&[0xeb], 1, to),
            (_, false) => self.lead(&[0xe9], 4, to),
        }
    }

    fn set(&mut self, end: usize, width: usize, value: usize) {
        self.code[end - width..end].copy_from_slice(&value.to_le_bytes()[..width]);
    }

    fn step(&mut self, step: &Step, (function, place): (usize, usize), steps: usize, functions: usize) {
        let ahead = |pick: usize| place + 1 + pick % (steps - place);
        let callee = |pick: usize| {
            (function + 1 < functions).then(|| (function + 1 + pick % (functions - function - 1), None))
        };
        match *step {
            Step::Plain(pick) => self.code.extend(PLAIN[pick]),
            Step::ReadConstant => {
                self.code.extend([0x13, 0x05, 0, 0, 0, 0]);
                self.set(self.code.len(), 4, self.code.len().wrapping_neg());
            }
            Step::Forward(pick, when, is_short) => {
                self.branch(when, is_short && ahead(pick) - place <= 5, (function, Some(ahead(pick))))
            }
            Step::Back(pick) => {
                self.code.extend(BURN_FUEL.iter().chain(&[2]));
                self.branch(16, true, (function, Some(place - pick % (place + 1).min(5))));
            }
            Step::Table(picks) => {
                // mov esi, eax; and esi, 1; lea rcx, [table]; movsxd rsi, [rcx + 4 * rsi]; lea rsi, [rsi + rcx]; jmp rsi
                self.code.extend(b"\x89\xc6\x83\xe6\x01\x48\x8d\x0d\0\0\0\0");
                self.tables.push((self.code.len(), picks.map(|pick| (function, Some(ahead(pick))))));
                self.code.extend(b"\x48\x63\x34\xb1\x48\x8d\x34\x0e\xff\xe6");
            }
            Step::Call(pick) => callee(pick).into_iter().for_each(|callee| self.lead(&[0xe8], 4, callee)),
            Step::CallThroughRegister(pick) => callee(pick).into_iter().for_each(|callee| {
                self.lead(&[0x48, 0x8d, 0x0d], 4, callee);
                self.code.extend([0xff, 0xd1]);
            }),
            Step::TailCall(pick, when) => {
                callee(pick).into_iter().for_each(|callee| self.branch(when, false, callee))
            }
            Step::Return => self.code.push(0xc3),
        }
    }
}

impl Source {
    pub fn assemble(&self) -> Program {
        let mut out = Assembler { code: vec![0x5a; TEXT], ..Assembler::default() };
        let mut extents = Vec::new();
        for (function, (opening, steps, padding)) in self.0.iter().enumerate() {
            let start = out.code.len();
            out.labels.insert((function, None), start);
            for pick in opening {
                let step = if pick % 2 == 0 { Step::Plain(pick / 2 % 4) } else { Step::Call(pick / 2) };
                out.step(&step, (function, 0), 1, self.0.len());
            }
            // inc qword ptr [r8 + 8 * function]
            out.code.extend([0x49, 0xff, 0x40, 8 * function as u8]);
            for (place, step) in steps.iter().chain([&Step::Return]).enumerate() {
                out.labels.insert((function, Some(place)), out.code.len());
                out.step(step, (function, place), steps.len(), self.0.len());
            }
            extents.push(start..out.code.len());
            out.code.extend(vec![0xcc; *padding]);
        }
        for (end, width, to) in std::mem::take(&mut out.distances) {
            out.set(end, width, out.labels[&to].wrapping_sub(end));
        }
        let text_end = out.code.len();
        out.code.resize(text_end.next_multiple_of(8) + 8, 0x5a);
        for (end, targets) in std::mem::take(&mut out.tables) {
            let table = out.code.len();
            out.set(end, 4, table - end);
            out.code.extend(
                targets
                    .iter()
                    .flat_map(|target| (out.labels[target].wrapping_sub(table) as u32).to_le_bytes()),
            );
        }
        Program {
            entries: extents.iter().map(|extent| extent.start as u32).collect(),
            file: wrap(out.code, text_end, &extents),
        }
    }
}

/// Puts an ELF header over the first bytes, and symbols and sections after the last.
fn wrap(mut file: Vec<u8>, text_end: usize, functions: &[std::ops::Range<usize>]) -> Vec<u8> {
    let (half, word, long) =
        (|n: usize| U16::new(LE, n as u16), |n: u32| U32::new(LE, n), |n: usize| U64::new(LE, n as u64));
    let mut append = |bytes: &[u8]| {
        file.extend(bytes);
        file.len() - bytes.len()..file.len()
    };
    let symbol = |code: &std::ops::Range<usize>| Sym64 {
        st_info: STT_FUNC,
        st_shndx: half(1),
        st_value: long(code.start),
        st_size: long(code.len()),
        ..Sym64::default()
    };
    let (symbols, texts) =
        (append(bytes_of_slice(&functions.iter().map(symbol).collect::<Vec<_>>())), append(&[0; 8]));
    let sections = [
        (SHT_NULL, 0, 0..0),
        (SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, TEXT..text_end),
        (SHT_SYMTAB, 0, symbols),
        (SHT_STRTAB, 0, texts),
    ];
    let sections = sections.map(|(kind, flags, place)| SectionHeader64 {
        sh_name: word(0),
        sh_type: word(kind),
        sh_flags: long(flags as usize),
        sh_addr: long(place.start),
        sh_offset: long(place.start),
        sh_size: long(place.len()),
        sh_link: word(3),
        sh_info: word(0),
        sh_addralign: long(1),
        sh_entsize: long(0),
    });
    let table = append(bytes_of_slice(&sections));
    let (header, rest) = object::from_bytes_mut::<FileHeader64<LE>>(&mut file).unwrap();
    (header.e_ident.magic, header.e_ident.class, header.e_ident.data) = (ELFMAG, ELFCLASS64, ELFDATA2LSB);
    (header.e_ident.version, header.e_type, header.e_machine) =
        (EV_CURRENT, half(ET_DYN.into()), half(EM_X86_64.into()));
    (header.e_phoff, header.e_phentsize, header.e_phnum) = (long(64), half(56), half(1));
    (header.e_shoff, header.e_shentsize, header.e_shnum, header.e_shstrndx) =
        (long(table.start), half(64), half(4), half(3));
    let [p_offset, p_vaddr, p_paddr, p_align, p_filesz, p_memsz] =
        [0, 0, 0, 0, table.start, table.start].map(long);
    let load = ProgramHeader64 {
        p_type: word(PT_LOAD),
        p_flags: word(PF_X),
        p_offset,
        p_vaddr,
        p_paddr,
        p_filesz,
        p_memsz,
        p_align,
    };
    rest[..56].copy_from_slice(bytes_of(&load));
    file
}
