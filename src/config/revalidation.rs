//! Declares and reads `[revalidate]`.

use super::Problem;
use super::fields::Shape::{Duration, Number, Text};
use super::fields::{TableSpec, field};
use super::read::Fields;
use super::tree::Node;
use crate::policy::revalidation::{DEFAULT_EVERY, RevalidateSettings};

pub(super) const REVALIDATE: TableSpec = TableSpec {
    noun: "`revalidate`",
    groups: &[&[
        field("every", Number, "How many effects one check lets through; 0 for any number"),
        field("interval", Duration, "For how long one check lets effects through"),
        field(
            "versions",
            Text,
            "A file of NAME=VERSION lines, with dependencies' present versions",
        ),
    ]],
    required: &[],
};

pub(super) fn read(node: &Node) -> Result<RevalidateSettings, Problem> {
    let fields = Fields::read(node, &REVALIDATE)?;
    let every =
        fields.read_or("every", DEFAULT_EVERY, |node| Ok(node.count(0, 1_000_000)? as u64))?;
    let interval = fields.optional("interval", Node::positive_duration)?;
    if every == 0 && interval.is_none() {
        let cause = "with `every = 0` and no `interval`, a run would never be checked again";
        return Err(node.problem(cause, "add one, as in interval = \"5m\""));
    }
    Ok(RevalidateSettings {
        every: (every > 0).then_some(every),
        interval,
        versions: fields.optional("versions", |node| node.text().map(Into::into))?,
    })
}
