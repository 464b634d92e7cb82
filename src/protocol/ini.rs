//! Reads files that have a `[section]` of `name = value` lines for each profile, as AWS's credentials
//! file and libpq's service file do.

/// Lists the names and values in a section. The section may be written `[profile NAME]`, as it is in
/// AWS's config file.
pub fn section<'t>(text: &'t str, wanted: &str) -> impl Iterator<Item = (&'t str, &'t str)> {
    let mut is_inside = false;
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])).filter_map(
        move |line| {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']'))
            {
                is_inside = section.trim().trim_start_matches("profile ").trim() == wanted;
            }
            let (name, value) = line.split_once('=')?;
            is_inside.then_some((name.trim(), value.trim()))
        },
    )
}

/// Returns the first value of a name in a section.
pub fn setting<'t>(text: &'t str, wanted_section: &str, name: &str) -> Option<&'t str> {
    let found = section(text, wanted_section).find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value)
}
