//! The TCP ports on which processes listen.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use super::ProcessInfo;

const LISTENING: &str = "0A";

/// Returns the ports in order. This blocks.
pub fn listening_ports(processes: &[ProcessInfo]) -> Vec<u16> {
    let (mut ports, mut sockets, mut networks) = (BTreeSet::new(), HashSet::new(), Vec::new());
    for process in processes {
        let files = process.open_files().unwrap_or_default();
        let inodes = files.iter().filter_map(|file| {
            file.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
        });
        let before = sockets.len();
        sockets.extend(inodes);
        let network = process.entry("ns/net").read_link().ok();
        if sockets.len() > before && networks.iter().all(|(known, _)| *known != network) {
            networks.push((network, process));
        }
    }
    for (_, process) in networks {
        for table in ["net/tcp", "net/tcp6"].map(|name| process.entry(name)) {
            let table = fs::read_to_string(table).unwrap_or_default();
            let theirs = table.lines().filter_map(listener).filter(|it| sockets.contains(&it.1));
            ports.extend(theirs.map(|(port, _)| port));
        }
    }
    ports.into_iter().collect()
}

/// Reads the port and the inode from a row of the kernel's table, if that socket listens.
fn listener(row: &str) -> Option<(u16, u64)> {
    let mut fields = row.split_ascii_whitespace();
    let port = u16::from_str_radix(fields.nth(1)?.rsplit(':').next()?, 16).ok()?;
    fields.nth(1).filter(|state| *state == LISTENING)?;
    Some((port, fields.nth(5)?.parse().ok()?))
}
