//! Reads libpq's password file, which has lines of `host:port:database:user:password`.

/// Returns the password of the first line that matches `login`, which is a host, a port, a database
/// and a user. A field that is `*` matches anything, and `\` makes the next character plain.
pub fn find(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut rest| {
        for wanted in login {
            let is_wildcard = rest.starts_with("*:");
            let (field, after) = first_field(rest);
            rest = after.filter(|_| is_wildcard || field == wanted)?;
        }
        Some(first_field(rest).0)
    })
}

/// Returns the text before the first plain `:`, and what follows that colon.
fn first_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text = "#db:*:*:*:no\r\ndb:5432:short\r\n\\:\\:1:*:*:app:a\\:b\\\\:c\r\n\\*:*:*:*:star\r\ndb:*:*:*:any\r\n";
        let found = |host| find(text, [host, "5432", "ledger", "app"]);
        assert_eq!(
            ["::1", "db", "other"].map(found),
            [Some("a:b\\".into()), Some("any".into()), None]
        );
    }
}
