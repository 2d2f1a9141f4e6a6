//! The patches that succeeded last. A file alone cannot tell a patch that is sent again from one
//! whose new text is there by chance.

use std::collections::VecDeque;
use std::sync::Mutex;

use hermes_sys::sync::lock;

const KEPT: usize = 1024;

static HASHES: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());

pub fn add(hash: u64) {
    let mut hashes = lock(&HASHES);
    hashes.push_front(hash);
    hashes.truncate(KEPT);
}

pub fn contains(hash: u64) -> bool {
    lock(&HASHES).contains(&hash)
}
