//! Tells the agent of a process's libraries as they come and go, and where their calls can be reached.

use std::os::unix::fs::FileExt;

use foldhash::HashSet;
use wavetap_stack::{Module, PAGE_BYTES};
use wavetap_symbols::HookSites;
use wavetap_wire::attach::{HOOKED, Order};
use wavetap_wire::{Kinds, Session};

use super::image::Image;
use super::library::entry_name;

const PT_GNU_RELRO: u32 = 0x6474_e552;
const NVTX_IS_SET_UP: u32 = 2;

pub struct Libraries {
    image: Image,
    kinds: Kinds,
    is_sampled: bool,
    /// By where they begin, and where their path is.
    known: HashSet<[u64; 2]>,
    /// NVTX's tables that have had no call yet. The first would clear what we put there.
    fresh_tables: Vec<u64>,
}

impl Libraries {
    pub fn new(mut image: Image, session: &Session) -> Libraries {
        image.modules.clear();
        let (kinds, is_sampled) = (session.kinds, session.sample_period_ns > 0);
        Libraries { image, kinds, is_sampled, known: HashSet::default(), fresh_tables: Vec::new() }
    }

    /// `give` is false once the agent takes no more orders.
    pub fn follow(&mut self, give: impl Fn(Order) -> bool) {
        if self.image.read_modules() && give(Order::SeeLibraries) {
            let (modules, key) = (self.image.modules.clone(), |module: &Module| [module.start, module.path]);
            let known = std::mem::replace(&mut self.known, modules.iter().map(key).collect());
            let mut new = modules.iter().filter(|module| !known.contains(&key(module)));
            new.all(|module| self.hooks(*module).unwrap_or_default().into_iter().all(&give));
        }
        self.fresh_tables.retain(|&address| {
            let mut state = [0; 4];
            self.image.memory.read_exact_at(&mut state, address).is_ok()
                && !(u32::from_le_bytes(state) == NVTX_IS_SET_UP && give(Order::HookNvtx { address }))
        });
    }

    fn hooks(&mut self, module: Module) -> Option<Vec<Order>> {
        let Libraries { image, kinds, is_sampled, fresh_tables, .. } = self;
        let (file, _) = image.view.file(image.view.mapped_at(module.start)?)?;
        let HookSites { imports, nvtx_tables } = HookSites::of(&file.path(), &HOOKED)?;
        let at = |address: u64| module.bias.wrapping_add(address);
        fresh_tables.extend(nvtx_tables.into_iter().map(at).filter(|_| kinds.has(Kinds::MARKERS)));
        let mut orders = Vec::new();
        for (place, address) in imports {
            let (name, function, address) = (HOOKED[place].to_str().ok()?, place as u8, at(address));
            let is_wanted = match name {
                _ if name.starts_with("roctx") => kinds.has(Kinds::MARKERS),
                _ if name.starts_with("cupti") => kinds.needs_cuda(),
                _ => *is_sampled,
            };
            // An agent that was preloaded has the calls already.
            let agent = image.find(entry_name())?;
            let real = image.exports(name).next().filter(|(module, _)| is_wanted && !module.holds(agent));
            if let Some((_, real)) = real {
                let whole_pages = |range: &std::ops::Range<u64>| range.start..range.end & !(PAGE_BYTES - 1);
                let is_read_only = image
                    .parts(module, PT_GNU_RELRO, 0)
                    .iter()
                    .any(|range| whole_pages(range).contains(&address));
                orders.extend([
                    Order::Forward { function, address: real.start },
                    Order::Hook { function, address, is_read_only },
                ]);
            }
        }
        Some(orders)
    }
}
