//! Drafts a plan from the effects that a dry run saw.

use std::collections::HashSet;

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Table, value};

use crate::model::ids::{ActionType, Key};
use crate::model::plan::{is_prefix_of, prefixes_of};
use crate::policy::Policy;
use crate::policy::rules::rule::OnDuplicate;

const HEADING: &str = "\
# Drafted from a dry run: each step needs the one before it, and has the keys that were seen.
# Shorten a key_prefix that will differ in a real run, and add `accept` where work must be checked.
";
const MAX_ID_CHARS: usize = 48;

/// Returns a plan in TOML with one step for each stretch of effects of one type, or `None` if there
/// are no effects. A key counts once, unless its route sends every request.
pub fn draft(goal: &str, effects: &[(&ActionType, &Key)], policy: &Policy) -> Option<String> {
    let mut seen = HashSet::new();
    let sends_all = |action_type| {
        policy.routes_of(action_type).any(|route| route.on_duplicate == OnDuplicate::Send)
    };
    let is_sent = |effect: &(_, _)| seen.insert(*effect) || sends_all(effect.0);
    let sent: Vec<_> = effects.iter().copied().filter(is_sent).collect();
    let mut steps = ArrayOfTables::new();
    let mut previous: Option<String> = None;
    for stretch in sent.chunk_by(|a, b| a.0 == b.0) {
        let (action_type, first_key) = stretch[0];
        let words = action_type.as_str().chars().take(MAX_ID_CHARS);
        let name: String = words.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let id = format!("{}-{}", steps.len() + 1, name.to_ascii_lowercase());

        let mut effect = InlineTable::from_iter([("action_type", action_type.as_str())]);
        let covers_all =
            |prefix: &&str| stretch.iter().all(|(_, key)| is_prefix_of(prefix, key.as_str()));
        // The plan goes in the log, where a concealed key must not stand.
        let is_concealed = policy.types.get(action_type).is_some_and(|keying| keying.concealed);
        let prefix =
            prefixes_of(first_key.as_str()).filter(|prefix| is_writable(prefix)).find(covers_all);
        if let Some(prefix) = prefix.filter(|prefix| !prefix.is_empty() && !is_concealed) {
            effect.insert("key_prefix", prefix.into());
        }
        // A write that is the same as its key's last one takes no place in the step.
        let keys = stretch.iter().collect::<HashSet<_>>().len();
        let [least, most] =
            [keys, stretch.len()].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        if least < most {
            effect.extend([("min", least), ("max", most)]);
        } else if most > 1 {
            effect.insert("count", most.into());
        }
        let mut step = Table::from_iter([("id", id.as_str())]);
        if let Some(need) = previous.replace(id) {
            step["needs"] = value(Array::from_iter([need]));
        }
        step["effects"] = value(Array::from_iter([effect]));
        steps.push(step);
    }
    previous?;
    let mut document = DocumentMut::new();
    document["goal"] = value(goal);
    document["steps"] = steps.into();
    Some(format!("{HEADING}{document}"))
}

/// A plan's reader trims a prefix, and takes a last `*` for a mistake.
fn is_writable(prefix: &str) -> bool {
    !prefix.ends_with(|c: char| c == '*' || c.is_whitespace())
}
