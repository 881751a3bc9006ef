//! A value that each attach may replace while other threads still use the one before.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

struct Entry<K, V> {
    key: K,
    value: V,
    earlier: *mut Entry<K, V>,
}

/// None is ever freed, so the one for a key is used again. It has no lock that a fork could catch.
pub struct Kept<K, V> {
    latest: AtomicPtr<Entry<K, V>>,
    current: AtomicPtr<V>,
}

impl<K: PartialEq + Sync + 'static, V: Sync + 'static> Kept<K, V> {
    pub const fn new() -> Self {
        Kept { latest: AtomicPtr::new(null_mut()), current: AtomicPtr::new(null_mut()) }
    }

    #[inline(always)]
    pub fn current(&self) -> Option<&'static V> {
        // SAFETY: null, or a value that is never freed or changed.
        unsafe { self.current.load(Acquire).as_ref() }
    }

    /// Makes the value for `key` the current one. One thread at a time may call it.
    pub fn choose(&self, key: K, make: impl FnOnce(&K) -> Option<V>) -> Option<&'static V> {
        let earlier = self.latest.load(Acquire);
        // SAFETY: as in `current`.
        let at = |entry: *mut Entry<K, V>| unsafe { entry.as_ref::<'static>() };
        let entry = match std::iter::successors(at(earlier), |entry| at(entry.earlier))
            .find(|entry| entry.key == key)
        {
            Some(entry) => entry,
            None => {
                let entry = Box::leak(Box::new(Entry { value: make(&key)?, key, earlier }));
                self.latest.store(entry, Release);
                entry
            }
        };
        self.current.store(std::ptr::from_ref(&entry.value).cast_mut(), Release);
        Some(&entry.value)
    }
}
