//! The items that a run's state is made of. An item is a [`ItemContent`], such as a finding, together with
//! who recorded it, when it last changed, and whether a person has reviewed it.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::event::{Event, Origin};
use crate::model::ids::Name;
use crate::model::report::Component;

/// The event that last recorded an item, and who vouched for that event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub origin: Origin,
    pub source_sequence: u64,
}

/// What the state knows about an item, apart from its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ItemStatus {
    pub provenance: Provenance,
    /// The sequence of the event that last changed the item in a way that matters. Anything that
    /// cited the item before that event is stale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<u64>,
    /// The sequence of the latest untrusted report on the item, until a person confirms it.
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
    /// Returns the status of an item that `event` records in full.
    pub fn of(event: &Event) -> Self {
        let mut status = Self::default();
        status.amend(event);
        status
    }

    /// Notes that `event` changed some of the item. A trusted event does not clear `unreviewed`,
    /// since it says nothing about the rest of the item.
    pub fn amend(&mut self, event: &Event) {
        self.provenance = Provenance { origin: event.origin, source_sequence: event.sequence };
        if !event.origin.is_trusted() {
            self.unreviewed = Some(event.sequence);
        }
    }

    /// Marks the item as reviewed, unless it was reported again after the event `through`.
    pub fn confirm(&mut self, through: u64) {
        self.unreviewed.take_if(|sequence| *sequence <= through);
    }

    /// Whether `cited` has changed since this item was recorded.
    pub fn predates_change_of(&self, cited: &Self) -> bool {
        cited.changed_at > Some(self.provenance.source_sequence)
    }
}

/// A part's reference to something that it relies on.
pub struct Citation<'a> {
    pub name: &'a Name,
    /// The components in which the name is looked up. Every item with that name is cited.
    pub among: &'static [Component],
    /// Whether the citing part is invalid if nothing has the name.
    pub must_exist: bool,
}

/// The content of an item, such as a finding or a file. `parts.rs` has the implementations.
pub trait ItemContent {
    /// Returns the name that identifies the part within its component.
    fn id(&self) -> &Name;

    /// Describes the part in one line.
    fn words(&self) -> String;

    /// Returns what the part relies on.
    fn citations(&self) -> Vec<Citation<'_>> {
        Vec::new()
    }

    /// Whether whatever cited `old` stays valid now that this part replaces it.
    ///
    /// `inputs_changed` says that something `old` cited has changed. By default the replacement
    /// then counts as a change even if its text is the same, so that each level must be derived
    /// again.
    fn is_equivalent_to(&self, old: &Self, inputs_changed: bool) -> bool
    where
        Self: Sized + PartialEq,
    {
        !inputs_changed && self == old
    }
}

/// A [`ItemContent`] that can be turned into JSON behind `dyn`.
pub trait AnyPart: ItemContent {
    fn json(&self) -> serde_json::Value;
}

impl<T: ItemContent + Serialize> AnyPart for T {
    fn json(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

/// A part and its status. In JSON, the fields of both are side by side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item<T> {
    #[serde(flatten)]
    pub content: T,
    #[serde(flatten)]
    pub status: ItemStatus,
}

/// A reference to an item of any component.
#[derive(Clone, Copy)]
pub struct ItemRef<'a> {
    pub component: Component,
    pub content: &'a dyn AnyPart,
    pub status: &'a ItemStatus,
}

/// The items of one component by id, in the order in which they were first recorded. In JSON, a
/// list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Items<T>(pub IndexMap<Name, Item<T>>);

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<T> Items<T> {
    /// Returns the items that are not retracted.
    pub fn current(&self) -> impl Iterator<Item = &Item<T>> {
        self.0.values().filter(|item| !item.status.retracted)
    }

    /// Returns the part with this id, unless it is retracted.
    pub fn get(&self, id: &Name) -> Option<&T> {
        self.0.get(id).filter(|item| !item.status.retracted).map(|item| &item.content)
    }
}

impl<T: ItemContent + PartialEq> Items<T> {
    /// Adds a part, or replaces the part with the same id. `inputs_changed` says whether anything
    /// that the old part cited has changed since it was recorded.
    ///
    /// Recording a valid part again unchanged does nothing, so an agent that restarts and repeats
    /// itself needs no new review.
    pub fn put(&mut self, part: T, event: &Event, inputs_changed: bool) {
        let mut status = ItemStatus::of(event);
        if let Some(old) = self.0.get(part.id()) {
            let is_current = !old.status.retracted;
            let confirms_old = old.status.unreviewed.is_some() && event.origin.is_trusted();
            if is_current && old.content == part && !inputs_changed && !confirms_old {
                return;
            }
            let is_equivalent = is_current && part.is_equivalent_to(&old.content, inputs_changed);
            status.changed_at =
                if is_equivalent { old.status.changed_at } else { Some(event.sequence) };
        }
        self.0.insert(part.id().clone(), Item { content: part, status });
    }
}

/// [`Items`] behind `dyn`, so that the state can treat every component alike. These methods include
/// retracted items.
pub trait AnyItems {
    fn find(&self, id: &Name) -> Option<(&dyn AnyPart, &ItemStatus)>;
    fn all(&self) -> Box<dyn Iterator<Item = (&dyn AnyPart, &ItemStatus)> + '_>;
    fn status_mut(&mut self, id: &Name) -> Option<&mut ItemStatus>;
    fn confirm(&mut self, through: u64);
}

impl<T: AnyPart> AnyItems for Items<T> {
    fn find(&self, id: &Name) -> Option<(&dyn AnyPart, &ItemStatus)> {
        self.0.get(id).map(|item| (&item.content as _, &item.status))
    }

    fn all(&self) -> Box<dyn Iterator<Item = (&dyn AnyPart, &ItemStatus)> + '_> {
        Box::new(self.0.values().map(|item| (&item.content as _, &item.status)))
    }

    fn status_mut(&mut self, id: &Name) -> Option<&mut ItemStatus> {
        self.0.get_mut(id).map(|item| &mut item.status)
    }

    fn confirm(&mut self, through: u64) {
        for item in self.0.values_mut() {
            item.status.confirm(through);
        }
    }
}

impl<T: Serialize> Serialize for Items<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values())
    }
}

impl<'de, T: ItemContent + Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Vec::<Item<T>>::deserialize(deserializer)?;
        Ok(Self(items.into_iter().map(|item| (item.content.id().clone(), item)).collect()))
    }
}
