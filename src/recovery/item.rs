//! One thing that is known of a run, with who said so and when.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::event::{Event, Origin};
use crate::model::ids::Name;
use crate::model::report::Component;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub origin: Origin,
    pub source_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ItemStatus {
    pub provenance: Provenance,
    /// The sequence at which it last became something else. What cited it before then is stale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<u64>,
    /// The sequence of the latest report that no person has confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreviewed: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retracted: bool,
}

impl Default for ItemStatus {
    fn default() -> Self {
        let provenance = Provenance { origin: Origin::Deterministic, source_sequence: 0 };
        Self { provenance, changed_at: None, unreviewed: None, retracted: false }
    }
}

impl ItemStatus {
    /// For an event that says all of it anew.
    pub fn of(event: &Event) -> Self {
        let mut standing = Self::default();
        standing.amend(event);
        standing
    }

    /// For an event that says a part of it, and so vouches for none of the rest.
    pub fn amend(&mut self, event: &Event) {
        self.provenance = Provenance { origin: event.origin, source_sequence: event.sequence };
        if !event.origin.is_trusted() {
            self.unreviewed = Some(event.sequence);
        }
    }

    pub fn confirm(&mut self, through: u64) {
        self.unreviewed.take_if(|sequence| *sequence <= through);
    }

    pub fn predates_change_of(&self, ground: &Self) -> bool {
        ground.changed_at > Some(self.provenance.source_sequence)
    }
}

pub struct Citation<'a> {
    pub name: &'a Name,
    /// It cites whatever has the name in any of these.
    pub among: &'static [Component],
    /// Whether it is a fault that nothing has.
    pub must_exist: bool,
}

pub trait Part {
    fn id(&self) -> &Name;

    /// It in a line.
    fn words(&self) -> String;

    fn citations(&self) -> Vec<Citation<'_>> {
        Vec::new()
    }

    /// Whether what rested on `old` may rest on this. With `is_rederived`, what `old` rested on has changed.
    fn stands_for(&self, old: &Self, is_rederived: bool) -> bool
    where
        Self: Sized + PartialEq,
    {
        !is_rederived && self == old
    }
}

/// A part of any type.
pub trait AnyPart: Part {
    fn json(&self) -> serde_json::Value;
}

impl<T: Part + Serialize> AnyPart for T {
    fn json(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item<T> {
    #[serde(flatten)]
    pub what: T,
    #[serde(flatten)]
    pub standing: ItemStatus,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub component: Component,
    pub what: &'a dyn AnyPart,
    pub standing: &'a ItemStatus,
}

/// In the order in which they were first recorded; a list in JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Items<T>(pub IndexMap<Name, Item<T>>);

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<T> Items<T> {
    /// Those that are not retracted.
    pub fn current(&self) -> impl Iterator<Item = &Item<T>> {
        self.0.values().filter(|item| !item.standing.retracted)
    }

    pub fn get(&self, id: &Name) -> Option<&T> {
        self.0.get(id).filter(|item| !item.standing.retracted).map(|item| &item.what)
    }
}

impl<T: Part + PartialEq> Items<T> {
    /// Saying again what still stands changes nothing, so an agent that restarts needs no new review.
    pub fn put(&mut self, what: T, event: &Event, is_rederived: bool) {
        let mut standing = ItemStatus::of(event);
        if let Some(old) = self.0.get(what.id()) {
            let is_live = !old.standing.retracted;
            let vouches = old.standing.unreviewed.is_some() && event.origin.is_trusted();
            if is_live && old.what == what && !is_rederived && !vouches {
                return;
            }
            let is_as_good = is_live && what.stands_for(&old.what, is_rederived);
            standing.changed_at =
                if is_as_good { old.standing.changed_at } else { Some(event.sequence) };
        }
        self.0.insert(what.id().clone(), Item { what, standing });
    }
}

/// [`Items`] of any type.
pub trait Shelf {
    fn find(&self, id: &Name) -> Option<(&dyn AnyPart, &ItemStatus)>;
    fn all(&self) -> Box<dyn Iterator<Item = (&dyn AnyPart, &ItemStatus)> + '_>;
    fn standing_mut(&mut self, id: &Name) -> Option<&mut ItemStatus>;
    fn confirm(&mut self, through: u64);
}

impl<T: AnyPart> Shelf for Items<T> {
    fn find(&self, id: &Name) -> Option<(&dyn AnyPart, &ItemStatus)> {
        self.0.get(id).map(|item| (&item.what as _, &item.standing))
    }

    fn all(&self) -> Box<dyn Iterator<Item = (&dyn AnyPart, &ItemStatus)> + '_> {
        Box::new(self.0.values().map(|item| (&item.what as _, &item.standing)))
    }

    fn standing_mut(&mut self, id: &Name) -> Option<&mut ItemStatus> {
        self.0.get_mut(id).map(|item| &mut item.standing)
    }

    fn confirm(&mut self, through: u64) {
        self.0.values_mut().for_each(|item| item.standing.confirm(through));
    }
}

impl<T: Serialize> Serialize for Items<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values())
    }
}

impl<'de, T: Part + Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Vec::<Item<T>>::deserialize(deserializer)?;
        Ok(Self(items.into_iter().map(|item| (item.what.id().clone(), item)).collect()))
    }
}
