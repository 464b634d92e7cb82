//! The error for a client's settings that cannot be edited.

use jsonc_parser::errors::ParseError;

/// Why a settings file was left unchanged. The message is printed after the file's path, so the
/// "it" in each message is that file.
#[derive(Debug, thiserror::Error)]
pub enum SettingsEditError {
    #[error("it is not JSON: {0}")]
    NotJson(#[from] ParseError),
    #[error("it is not TOML: {0}")]
    NotToml(String),
    #[error("it is not a JSON object")]
    RootNotObject,
    #[error("it has `{0}` twice")]
    DuplicateKey(&'static str),
    #[error("its `{0}` is not an object")]
    NotObject(&'static str),
    /// Holds the dotted path of the value, such as `hooks.PreToolUse`.
    #[error("its `{0}` is not a list")]
    NotList(String),
    #[error("its `{0}`, or what holds that, is not a table")]
    NotTable(&'static str),
    #[error("the `env_vars` of its server {server} is not a list")]
    EnvVarsNotList { server: String },
    #[error("its server {server} needs a string as `command`, and a list of strings as `args`")]
    MalformedServer { server: String },
    #[error("its server {server} has no `args`, and none can be added; give it an empty list")]
    NoPlaceForArgs { server: String },
    #[error(
        "the client would not pass {0:?} to `continuum wrap-mcp` as it is written; rename that"
    )]
    AlteredArgument(String),
    #[error("its MCP servers cannot be edited")]
    ServersNotEditable,
    #[error("its `hooks` cannot be edited")]
    HooksNotEditable,
    #[error("it already sets {variable}; remove that, or leave --with-gateway out")]
    SetByUser { variable: String },
    #[error("{variable} cannot be written in it; give the home a plainer path")]
    Unquotable { variable: String },
}
