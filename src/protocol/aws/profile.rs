//! Reads AWS's credentials file, which has a `[section]` of `name = value` lines for each profile.

/// Returns one setting of a profile. The section may be written `[profile NAME]`, as it is in AWS's
/// config file.
pub fn setting<'t>(text: &'t str, profile: &str, name: &str) -> Option<&'t str> {
    let mut is_in_profile = false;
    text.lines().map(str::trim).find_map(|line| {
        if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_in_profile = section.trim().trim_start_matches("profile ").trim() == profile;
        }
        let (own, value) = line.split_once('=')?;
        (is_in_profile && own.trim().eq_ignore_ascii_case(name)).then_some(value.trim())
    })
}
