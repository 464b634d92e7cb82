//! The limits on a document. `docs/guides/draft-from-openapi.md` lists them for users.

/// The size of the file. GitHub's description has about 10 MB.
pub const MAX_DOCUMENT_BYTES: usize = 32 << 20;
/// The total size of all names and strings, once YAML aliases are expanded.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// The number of mappings, lists and scalars, once YAML aliases are expanded.
pub const MAX_VALUES: usize = 1_000_000;
pub const MAX_DEPTH: usize = 64;
pub const MAX_OPERATIONS: usize = 10_000;

/// The length of a server's URL, with its variables filled in.
pub const MAX_URL_BYTES: usize = 1024;
/// The length of a path with its server's base path, and also of a `$ref`.
pub const MAX_PATH_BYTES: usize = 1024;
pub const MAX_SEGMENTS: usize = 32;
/// How many times a `$ref` may lead to another `$ref`.
pub const MAX_REFERENCE_HOPS: usize = 16;

/// How many of an operation's parameters, tags, responses or media types are read, and how many
/// security schemes.
pub const MAX_LIST_ITEMS: usize = 256;
/// The length of the name of a header, a field or a tag.
pub const MAX_NAME_BYTES: usize = 128;
/// How many schemas are visited to list the fields of one body.
pub const MAX_SCHEMA_VISITS: usize = 500;
/// How many steps a field's name may have. `metadata.order_id` has two.
pub const MAX_FIELD_STEPS: usize = 2;
/// How many characters of a summary, a title or another piece of the document are quoted.
pub const MAX_QUOTED_CHARS: usize = 120;
