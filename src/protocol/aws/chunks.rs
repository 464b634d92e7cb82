//! The `aws-chunked` encoding of S3's streamed uploads.
//!
//! Each chunk is `SIZE[;chunk-signature=HEX]\r\nDATA\r\n`. A chunk of size zero has no data and no
//! second line break, and is followed by the trailers, such as a checksum.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;

use super::PAYLOAD_HASH;

const MAX_SIZE_LINE_BYTES: usize = 128;
const LINE_BREAK: &[u8] = b"\r\n";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChunkError {
    #[error("the upload's aws-chunked encoding is malformed or cut off")]
    Malformed,
    #[error("a chunk of the upload exceeds {0} bytes")]
    TooLarge(usize),
}

/// One chunk. The last one has no data.
#[derive(Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The size in hexadecimal, as the client wrote it.
    pub size: Bytes,
    pub data: Bytes,
}

fn payload_hash(headers: &HeaderMap) -> &[u8] {
    headers.get(PAYLOAD_HASH).map_or(&[], |value| value.as_bytes())
}

pub fn is_chunked(headers: &HeaderMap) -> bool {
    payload_hash(headers).starts_with(b"STREAMING-")
}

/// Whether each chunk carries a signature, which follows from the request's own.
pub fn is_signed(headers: &HeaderMap) -> bool {
    payload_hash(headers).starts_with(b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD")
}

/// Takes the next chunk from the front of `buffer`, or returns `None` if it has not all arrived.
pub fn take(buffer: &mut BytesMut, max_data_bytes: usize) -> Result<Option<Chunk>, ChunkError> {
    let start = &buffer[..buffer.len().min(MAX_SIZE_LINE_BYTES)];
    let Some(line_length) = memchr::memmem::find(start, LINE_BREAK) else {
        return if start.len() < MAX_SIZE_LINE_BYTES {
            Ok(None)
        } else {
            Err(ChunkError::Malformed)
        };
    };
    let digits = start.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let size = str::from_utf8(&start[..digits])
        .ok()
        .and_then(|digits| usize::from_str_radix(digits, 16).ok())
        .filter(|_| digits == line_length || start[digits] == b';')
        .ok_or(ChunkError::Malformed)?;
    if size > max_data_bytes {
        return Err(ChunkError::TooLarge(max_data_bytes));
    }
    let data_start = line_length + LINE_BREAK.len();
    let end = if size == 0 { data_start } else { data_start + size + LINE_BREAK.len() };
    if buffer.len() < end {
        return Ok(None);
    }
    let chunk = buffer.split_to(end).freeze();
    if !chunk.ends_with(LINE_BREAK) {
        return Err(ChunkError::Malformed);
    }
    Ok(Some(Chunk {
        size: chunk.slice(..digits),
        data: chunk.slice(data_start..data_start + size),
    }))
}

/// Returns the content of a whole upload.
pub fn decode(body: &[u8]) -> Result<Vec<u8>, ChunkError> {
    let mut buffer = BytesMut::from(body);
    let mut content = Vec::with_capacity(body.len());
    loop {
        let chunk = take(&mut buffer, body.len()).ok().flatten().ok_or(ChunkError::Malformed)?;
        if chunk.data.is_empty() {
            return Ok(content);
        }
        content.extend(chunk.data);
    }
}
