//! Percent-encodes the few bytes that clients send bare in a request's target, as in
//! `?q=stars:>100`, and that hyper can neither read nor write.

/// Returns the target with those bytes encoded, or `None` if it has none. They are `<` and `>`, a
/// backtick in the path, a double quote in the query, and all bytes beyond ASCII unless they are UTF-8.
pub fn escaped(target: &[u8]) -> Option<Vec<u8>> {
    let query_start = memchr::memchr(b'?', target).unwrap_or(target.len());
    let is_utf8 = str::from_utf8(target).is_ok();
    let needs_escape = |(at, byte): (usize, &u8)| match byte {
        b'<' | b'>' => true,
        b'`' => at < query_start,
        b'"' => at > query_start,
        _ => !is_utf8 && !byte.is_ascii(),
    };
    target.iter().enumerate().find(|byte| needs_escape(*byte))?;
    let mut result = Vec::new();
    for (at, byte) in target.iter().enumerate() {
        if needs_escape((at, byte)) {
            result.extend(percent_encoding::percent_encode_byte(*byte).bytes());
        } else {
            result.push(*byte);
        }
    }
    Some(result)
}

/// Applies [`escaped`] to the target of the HTTP/1.1 request at the start of `bytes`.
pub fn escaped_in_request(bytes: &[u8]) -> Option<Vec<u8>> {
    let start = memchr::memchr(b' ', bytes)? + 1;
    let end = start + bytes[start..].iter().position(u8::is_ascii_whitespace)?;
    Some([&bytes[..start], &escaped(&bytes[start..end])?, &bytes[end..]].concat())
}
