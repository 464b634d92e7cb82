//! Decompresses a body according to its `Content-Encoding`, up to a size limit. The result is only
//! for reading: the gateway forwards the bytes that it received.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, header};

const MAX_CODINGS: usize = 3;
/// Allows a zstd window of 32 MiB. HTTP itself allows only 8 MiB (RFC 9659).
const MAX_ZSTD_WINDOW_LOG: u32 = 25;

/// Why a body could not be decompressed.
#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// A coding is not supported, or more than [`MAX_CODINGS`] were applied.
    UnknownCoding,
    Corrupt,
    /// The decompressed body would exceed the limit.
    TooLarge,
}

/// Lists the codings in `Content-Encoding`, in lower case and in the order they were applied.
pub fn codings(headers: &HeaderMap) -> Vec<String> {
    let lists =
        headers.get_all(header::CONTENT_ENCODING).iter().map(|value| value.to_str().unwrap_or("?"));
    let names = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
    names.filter(|name| !name.is_empty() && name != "identity").collect()
}

/// Undoes every coding of a body. No step may produce more than `cap` bytes.
pub fn decode<'a>(
    headers: &HeaderMap,
    body: &'a [u8],
    cap: usize,
) -> Result<Cow<'a, [u8]>, DecodeError> {
    let codings = codings(headers);
    if codings.len() > MAX_CODINGS {
        return Err(DecodeError::UnknownCoding);
    }
    let mut decoded = Cow::Borrowed(body);
    if body.is_empty() {
        return Ok(decoded);
    }
    for coding in codings.iter().rev() {
        decoded = Cow::Owned(undo(coding, &decoded, cap)?);
    }
    Ok(decoded)
}

fn undo(coding: &str, bytes: &[u8], cap: usize) -> Result<Vec<u8>, DecodeError> {
    let has_zlib_header =
        matches!(bytes, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0);
    let decoder: Box<dyn Read> = match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(bytes)),
        "deflate" if has_zlib_header => Box::new(ZlibDecoder::new(bytes)),
        // The standard requires the zlib header, but many senders leave it out.
        "deflate" => Box::new(DeflateDecoder::new(bytes)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(bytes, 4096)),
        "zstd" => {
            let mut decoder =
                zstd::Decoder::with_buffer(bytes).map_err(|_| DecodeError::Corrupt)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).map_err(|_| DecodeError::Corrupt)?;
            Box::new(decoder)
        }
        _ => return Err(DecodeError::UnknownCoding),
    };
    let mut decoded = Vec::new();
    match decoder.take(cap as u64 + 1).read_to_end(&mut decoded) {
        Ok(length) if length > cap => Err(DecodeError::TooLarge),
        Ok(_) => Ok(decoded),
        Err(_) => Err(DecodeError::Corrupt),
    }
}

/// Whether a request's `Accept-Encoding` allows every coding of a response. A coding with `q=0`
/// does not count as allowed.
pub fn accepts(request: &HeaderMap, response: &HeaderMap) -> bool {
    let lists =
        request.get_all(header::ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let accepted: Vec<_> = lists
        .flat_map(|list| list.split(','))
        .map(|item| item.split_once(';').unwrap_or((item, "")))
        .filter(|(_, weight)| {
            weight.trim().strip_prefix("q=").and_then(|q| q.parse().ok()) != Some(0.0_f32)
        })
        .map(|(name, _)| name.trim())
        .collect();
    codings(response)
        .iter()
        .all(|coding| accepted.iter().any(|name| *name == "*" || name.eq_ignore_ascii_case(coding)))
}
