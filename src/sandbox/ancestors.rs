//! Reads the environments with which this process's ancestors were started.

use std::collections::HashMap;
use std::fs;

const MAX_ANCESTORS: usize = 16;

/// Lists the environments, from the parent's upwards. The list ends at the first that cannot be
/// read, such as another user's or that of `continuum exec`, and is empty on a system with no `/proc`.
pub fn ancestor_environments() -> impl Iterator<Item = HashMap<String, String>> {
    let ancestors = std::iter::successors(parent_of("self"), |process| parent_of(process));
    ancestors.take(MAX_ANCESTORS).map_while(|process| {
        let block = fs::read(format!("/proc/{process}/environ")).ok()?;
        let block = String::from_utf8_lossy(&block);
        let pairs = block.split('\0').filter_map(|pair| pair.split_once('='));
        let set = pairs.filter(|(_, value)| !value.is_empty());
        Some(set.map(|(name, value)| (name.into(), value.into())).collect())
    })
}

fn parent_of(process: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().into())
}
