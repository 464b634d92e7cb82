//! The head of an HTTP/1 response as it is on the wire, and the mends that let a strict parser read
//! what curl reads. The parser's own settings deal with sloppy header lines.

const PREFIX: &[u8] = b"HTTP/";

/// Whether `bytes` are, or could become, the start of a response.
pub fn may_be_head(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().iter().zip(PREFIX).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// Returns the length of the head at the start of `bytes`, or `None` if it is not complete yet.
pub fn length(bytes: &[u8]) -> Option<usize> {
    let start = bytes.len() - bytes.trim_ascii_start().len();
    memchr::memchr_iter(b'\n', bytes).filter(|at| *at > start).find_map(|at| {
        match bytes[at + 1..] {
            [b'\n', ..] => Some(at + 2),
            [b'\r', b'\n', ..] => Some(at + 3),
            _ => None,
        }
    })
}

/// Whether another head follows this well-formed one, as it does after every 1xx but 101.
pub fn is_interim(head: &[u8]) -> bool {
    matches!(head.get(9..12), Some(status @ [b'1', ..]) if status != b"101")
}

/// Returns a whole head with a well-formed status line, or `None` if it has one or cannot be given one.
///
/// `http/1.1  200OK` becomes `HTTP/1.1 200 OK`. A version other than 1.0 or 1.1 is read as 1.1, and
/// so is 1.0 with a `Transfer-Encoding`. The connection of a mended response is not used again.
pub fn mend(head: &[u8]) -> Option<Vec<u8>> {
    let (version, rest) = head.split_at_checked(b"HTTP/1.1 ".len())?;
    let is_plain = matches!(rest, [b'0'..=b'9', _, _, b' ' | b'\r' | b'\n', ..]);
    if is_plain && (version == b"HTTP/1.1 " || (version == b"HTTP/1.0 " && !has_coding(head))) {
        return None;
    }
    let head = head.trim_ascii_start();
    let (line, fields) = head.split_at(memchr::memchr(b'\n', head)? + 1);
    let version_end = line.iter().position(u8::is_ascii_whitespace)?;
    let (status, reason) = line[version_end..].trim_ascii().split_at_checked(3)?;
    let is_status =
        status.iter().all(u8::is_ascii_digit) && !reason.first().is_some_and(u8::is_ascii_digit);
    let closing: &[u8] = if status == b"101" { b"" } else { b"Connection: close\r\n" };
    (may_be_head(line) && is_status).then(|| {
        [b"HTTP/1.1 ", status, b" ", reason.trim_ascii(), b"\r\n", closing, fields].concat()
    })
}

fn has_coding(head: &[u8]) -> bool {
    header_names(head).any(|name| name.eq_ignore_ascii_case(b"transfer-encoding"))
}

/// Lists the names of a head's headers, as they are spelt.
pub fn header_names(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = head.split(|byte| *byte == b'\n').skip(1);
    lines.filter_map(|line| Some(line[..memchr::memchr(b':', line)?].trim_ascii_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_line_that_can_be_read_in_one_way_is_mended() {
        let mended =
            |head: &str| mend(head.as_bytes()).map(|head| String::from_utf8(head).unwrap());
        for sloppy in ["http/1.1  200OK", "HTTP/2 200 OK", "\r\nHTTP/1.2\t200  OK "] {
            let head = mended(&format!("{sloppy}\nA: b\n\n")).unwrap();
            assert_eq!(head, "HTTP/1.1 200 OK\r\nConnection: close\r\nA: b\n\n");
        }
        for kept in
            ["HTTP/1.1 200", "HTTP/1.0 200 OK", "HTTP/1.1 2000 OK", "ICY 200 OK", "HTTP/1.1 OK"]
        {
            assert_eq!(mended(&format!("{kept}\r\nA: b\r\n\r\n")), None, "{kept}");
        }
    }
}
