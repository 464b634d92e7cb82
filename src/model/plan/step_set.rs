//! A set of a plan's steps, small enough to be read for every effect.

use serde::{Deserialize, Serialize};

/// One bit for each step's index. The last byte is never zero, so equal sets have equal bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepSet(#[serde(with = "hex")] Vec<u8>);

impl StepSet {
    fn byte(&self, place: usize) -> u8 {
        self.0.get(place).copied().unwrap_or(0)
    }

    pub fn contains(&self, index: usize) -> bool {
        self.byte(index / 8) & (1 << (index % 8)) != 0
    }

    pub fn set(&mut self, index: usize, is_member: bool) {
        if self.contains(index) == is_member {
            return;
        }
        self.0.resize(self.0.len().max(index / 8 + 1), 0);
        self.0[index / 8] ^= 1 << (index % 8);
        while self.0.pop_if(|last| *last == 0).is_some() {}
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, more) in self.0.iter_mut().zip(&other.0) {
            *own |= more;
        }
    }

    /// Lists the members, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(place, byte)| members(place, *byte))
    }

    /// Returns the lowest member that `other` lacks.
    pub fn first_outside(&self, other: &Self) -> Option<usize> {
        let mut bytes = self.0.iter().enumerate();
        bytes.find_map(|(place, byte)| members(place, byte & !other.byte(place)).next())
    }
}

fn members(place: usize, byte: u8) -> impl Iterator<Item = usize> {
    let bits = if byte == 0 { 0..0 } else { 0..8 };
    bits.filter(move |bit| byte & (1 << bit) != 0).map(move |bit| place * 8 + bit)
}

impl FromIterator<usize> for StepSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        let mut set = Self::default();
        indexes.into_iter().for_each(|index| set.set(index, true));
        set
    }
}
