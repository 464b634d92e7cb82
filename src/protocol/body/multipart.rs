//! Reads `multipart/form-data` as the name and value pairs of a form. A client picks a new boundary
//! for each retry, so comparing the raw bytes would make a retry look like a different request.

use std::convert::Infallible;

use futures_util::{FutureExt, stream};

use crate::model::digest::PartsHasher;

/// Returns the first `max_parts` parts as pairs, or `None` if the body is malformed.
///
/// A file or a binary part named `a` becomes the field `a[file]`, whose value is a digest. The file
/// then counts when requests are compared, but `{a}` cannot put it in a key.
pub fn pairs(content_type: &str, body: &[u8], max_parts: usize) -> Option<Vec<(String, String)>> {
    let whole = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
    let mut multipart = multer::Multipart::new(whole, multer::parse_boundary(content_type).ok()?);
    let read = async {
        let mut pairs = Vec::new();
        while let Some(part) =
            multipart.next_field().await.ok()?.filter(|_| pairs.len() < max_parts)
        {
            let name = part.name().unwrap_or_default().to_owned();
            let file_name = part.file_name().map(str::to_owned);
            let media_type = part.content_type().map(ToString::to_string).unwrap_or_default();
            let content = part.bytes().await.ok()?;
            pairs.push(match (str::from_utf8(&content), file_name) {
                (Ok(text), None) => (name, text.to_owned()),
                (_, file_name) => {
                    let digest = PartsHasher::new("file")
                        .add(file_name.unwrap_or_default())
                        .add(media_type)
                        .add(&content)
                        .finish();
                    (format!("{name}[file]"), digest.to_string())
                }
            });
        }
        Some(pairs)
    };
    // The parser is async, but its whole input is in memory, so it finishes on the first poll.
    read.now_or_never()?
}
