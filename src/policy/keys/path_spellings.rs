//! The ways to spell one path. Nothing here looks at the disk, so links are not followed.

/// A value under a name that ends with one of these is a path.
const PATH_NAMES: [&str; 10] =
    ["path", "paths", "file", "files", "filename", "dir", "directory", "folder", "cwd", "outfile"];
/// And under one of these it never is, whatever it looks like.
const OTHER_NAMES: [&str; 18] = [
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

pub const SPELLINGS: usize = 4;

/// Where a relative path starts, and what `~` is. Both are whole paths.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub base: Option<String>,
    pub user_home: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    Sure,
    /// It may be no path at all, so only its start is ever respelled.
    Possible,
}

/// Whether the `value` of the argument `name` is a path.
pub fn likelihood(name: &str, value: &str) -> Option<Likelihood> {
    let last_word = name.rsplit(['_', '-', ' ']).next().unwrap_or_default();
    let hump = &last_word[last_word.rfind(|c: char| c.is_ascii_uppercase()).unwrap_or(0)..];
    let is_among = |names: &[&str]| {
        names.iter().any(|it| it.eq_ignore_ascii_case(last_word) || it.eq_ignore_ascii_case(hump))
    };
    if value.is_empty() || value.contains("://") || value.contains(char::is_control) {
        None
    } else if is_among(&PATH_NAMES) || name.eq_ignore_ascii_case("filepath") {
        Some(Likelihood::Sure)
    } else if is_among(&OTHER_NAMES) || value.contains(char::is_whitespace) {
        None
    } else {
        let plain = value.strip_prefix("./").unwrap_or(value);
        (value.contains(['/', '.']) && tidy(plain) == plain).then_some(Likelihood::Possible)
    }
}

/// With no empty, `.` or needless `..` segments. Keys depend on this, so it can never change.
pub fn tidy(path: &str) -> String {
    let (is_whole, mut kept) = (path.starts_with('/'), Vec::new());
    for segment in path.split('/') {
        match (segment, kept.as_slice()) {
            ("" | ".", _) => {}
            ("..", []) if is_whole => {}
            ("..", [] | [.., ".."] | ["~"]) => kept.push(segment),
            ("..", _) => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    match (is_whole, kept.join("/")) {
        (true, rest) => format!("/{rest}"),
        (false, rest) if rest.is_empty() => ".".into(),
        (false, rest) if rest.starts_with('~') && !path.starts_with('~') => format!("./{rest}"),
        (false, rest) => rest,
    }
}

impl Places {
    pub fn expand_tilde(&self, path: &str) -> Option<String> {
        let rest =
            path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(format!("{}{rest}", self.user_home.as_ref()?))
    }

    /// A path from the base, with and without `./`, from the user's home, and whole. Where it has no
    /// such spelling, as it is.
    pub fn spellings(&self, path: &str, likelihood: Likelihood) -> [String; SPELLINGS] {
        let whole = match path.starts_with('/') {
            true => Some(path.to_owned()),
            false => (self.expand_tilde(path))
                .or_else(|| Some(format!("{}/{path}", self.base.as_ref()?))),
        };
        let whole = whole.as_deref().map(tidy);
        let from = |start: &Option<String>, mark: &str| {
            let rest = whole.as_ref()?.strip_prefix(start.as_ref()?.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| tidy(&format!("{mark}{rest}")))
        };
        let relative = from(&self.base, ".");
        // A sure path never has the dot in its key.
        let dotted = relative
            .as_ref()
            .map(|it| if likelihood == Likelihood::Sure { it.clone() } else { format!("./{it}") });
        [relative, dotted, from(&self.user_home, "~"), whole]
            .map(|spelling| spelling.unwrap_or_else(|| path.into()))
    }
}
