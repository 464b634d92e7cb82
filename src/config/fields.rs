//! How a table of the config declares its fields.
//!
//! Each table has a [`TableSpec`] beside the function that reads it. That one declaration produces
//! the JSON Schema, the error for an unknown field, and its "did you mean". Two checks keep a
//! declaration and its reader in step:
//!
//! - A field that is declared but never read fails the test `every_declared_field_is_read`.
//! - A field that is read but not declared trips a debug assertion in
//!   [`Fields::get`](super::read::Fields::get), and so fails the same test.

use crate::model::text::WireName;

/// The declaration of one field.
pub struct FieldSpec {
    pub name: &'static str,
    pub shape: Shape,
    /// What an editor shows for the field, through the JSON Schema.
    pub description: &'static str,
}

/// Declares a field.
pub const fn field(name: &'static str, shape: Shape, description: &'static str) -> FieldSpec {
    FieldSpec { name, shape, description }
}

/// The kind of value that a field takes, as the JSON Schema describes it.
pub enum Shape {
    Text,
    /// A whole number from 0.
    Number,
    /// `true` or `false`.
    Flag,
    /// Text such as `"30s"`, or a number of seconds.
    Duration,
    /// Text, a number or a flag.
    Scalar,
    /// One name of an enum, declared as in `Choice(names_of::<Risk>)`.
    Choice(fn() -> Vec<&'static str>),
    /// A list of values of this shape, or one such value on its own.
    List(&'static Shape),
    /// A table with fixed field names.
    Table(&'static TableSpec),
    /// A table in which the user chooses the names, as in `[agents.NAME]`.
    Map(&'static Shape),
    /// Any one of these shapes.
    Either(&'static [Shape]),
    /// Any value.
    Json,
    /// The `[limits]` table, whose fields are declared in [`crate::model::limits`].
    Limits,
}

/// A list of texts, or one text.
pub const TEXTS: Shape = Shape::List(&Shape::Text);

/// Returns the names of an enum's variants, for [`Shape::Choice`].
pub fn names_of<T: WireName>() -> Vec<&'static str> {
    T::ALL.iter().map(|variant| variant.wire_name()).collect()
}

/// The declaration of a table.
pub struct TableSpec {
    /// What messages call the table, as in "a route has no field `x`".
    pub noun: &'static str,
    /// The fields, in groups so that tables can share some. Routes, allows and denies all have `host`.
    pub groups: &'static [&'static [FieldSpec]],
    /// The fields that the JSON Schema marks as required.
    pub required: &'static [&'static str],
}

impl TableSpec {
    pub fn fields(&self) -> impl Iterator<Item = &'static FieldSpec> {
        self.groups.iter().copied().flatten()
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.fields().map(|field| field.name).collect()
    }
}
