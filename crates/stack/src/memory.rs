use bytemuck::Pod;

pub const PAGE_BYTES: u64 = 4096;

/// Any address may be asked for.
pub trait Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()>;

    #[inline(always)]
    fn value<T: Pod>(&mut self, base: u64, offset: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read(base.wrapping_add(offset), bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    #[inline(always)]
    fn word(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.value(base, offset)
    }

    /// Copies a C string, or as much as fits, and gives its length.
    fn text(&mut self, address: u64, into: &mut [u8]) -> usize {
        let bytes = (0..).map_while(|at| self.value::<u8>(address, at).filter(|byte| *byte != 0));
        into.iter_mut().zip(bytes).map(|(to, from)| *to = from).count()
    }
}
