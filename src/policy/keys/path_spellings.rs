//! Recognises file paths among a tool call's arguments, and lists the other ways to spell each one.
//! An agent that retries may write `/home/u/p/a.pdf` where it first wrote `a.pdf`. Nothing here
//! reads the disk, so symbolic links are not followed.

/// An argument whose name ends with one of these words is a path, such as `out_dir` or
/// `outputFile`.
const PATH_NAMES: [&str; 10] =
    ["path", "paths", "file", "files", "filename", "dir", "directory", "folder", "cwd", "outfile"];
/// An argument whose name ends with one of these words is never a path, whatever its value looks
/// like.
const NON_PATH_NAMES: [&str; 18] = [
    "text",
    "message",
    "body",
    "content",
    "subject",
    "comment",
    "description",
    "title",
    "command",
    "query",
    "pattern",
    "regex",
    "string",
    "note",
    "prompt",
    "key",
    "id",
    "url",
];

/// How many spellings [`BaseDirectories::spellings`] returns.
pub const SPELLINGS: usize = 4;

/// The absolute directories that an agent's paths are resolved against.
#[derive(Clone, Debug, Default)]
pub struct BaseDirectories {
    /// The directory that relative paths start from.
    pub base: Option<String>,
    /// The directory that `~` stands for.
    pub user_home: Option<String>,
}

/// How likely an argument is to be a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    /// The argument's name says that it is a path.
    Sure,
    /// Only the value looks like a path. It may be something else, so only its start is ever
    /// respelled.
    Possible,
}

/// Judges whether the `value` of the argument `name` is a path. Returns `None` if it is not.
pub fn likelihood(name: &str, value: &str) -> Option<Likelihood> {
    let last_word = name.rsplit(['_', '-', ' ']).next().unwrap_or_default();
    let last_camel_word =
        &last_word[last_word.rfind(|c: char| c.is_ascii_uppercase()).unwrap_or(0)..];
    let is_among = |names: &[&str]| {
        names.iter().any(|word| {
            word.eq_ignore_ascii_case(last_word) || word.eq_ignore_ascii_case(last_camel_word)
        })
    };
    if value.is_empty() || value.contains("://") || value.contains(char::is_control) {
        return None;
    }
    if is_among(&PATH_NAMES) || name.eq_ignore_ascii_case("filepath") {
        return Some(Likelihood::Sure);
    }
    if is_among(&NON_PATH_NAMES) || value.contains(char::is_whitespace) {
        return None;
    }
    let plain = value.strip_prefix("./").unwrap_or(value);
    (value.contains(['/', '.']) && tidy(plain) == plain).then_some(Likelihood::Possible)
}

/// Normalises a path by removing empty and `.` segments and resolving `..`, so `a//b/../c` becomes
/// `a/c`. Stored keys depend on the result, so this must never change.
pub fn tidy(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match (segment, kept.as_slice()) {
            ("" | ".", _) => {}
            ("..", []) if is_absolute => {}
            ("..", [] | [.., ".."] | ["~"]) => kept.push(segment),
            ("..", _) => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    match (is_absolute, kept.join("/")) {
        (true, rest) => format!("/{rest}"),
        (false, rest) if rest.is_empty() => ".".into(),
        // `./~/x` is in a directory named `~`, and must not turn into a path in the user's home.
        (false, rest) if rest.starts_with('~') && !path.starts_with('~') => format!("./{rest}"),
        (false, rest) => rest,
    }
}

impl BaseDirectories {
    /// Replaces a leading `~` with the user's home. Returns `None` if there is no `~` or no known
    /// home.
    pub fn expand_tilde(&self, path: &str) -> Option<String> {
        let rest =
            path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(format!("{}{rest}", self.user_home.as_ref()?))
    }

    /// Returns the spellings of a path: `a`, `./a`, `~/p/a` and `/home/u/p/a`, for the base
    /// `/home/u/p`. A spelling that does not exist, because the path is outside that directory, is
    /// the path as given.
    pub fn spellings(&self, path: &str, likelihood: Likelihood) -> [String; SPELLINGS] {
        let absolute = if path.starts_with('/') {
            Some(path.to_owned())
        } else {
            self.expand_tilde(path).or_else(|| Some(format!("{}/{path}", self.base.as_ref()?)))
        };
        let absolute = absolute.as_deref().map(tidy);
        let relative_to = |directory: &Option<String>, prefix: &str| {
            let rest =
                absolute.as_ref()?.strip_prefix(directory.as_ref()?.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| tidy(&format!("{prefix}{rest}")))
        };
        let relative = relative_to(&self.base, ".");
        // A sure path is normalised before it is hashed, so no key ever has it with a leading `./`.
        let dotted = relative.as_ref().map(|relative| {
            if likelihood == Likelihood::Sure { relative.clone() } else { format!("./{relative}") }
        });
        [relative, dotted, relative_to(&self.user_home, "~"), absolute]
            .map(|spelling| spelling.unwrap_or_else(|| path.into()))
    }
}
