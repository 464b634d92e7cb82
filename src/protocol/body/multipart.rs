//! `multipart/form-data` as the pairs of a form, so that its boundary does not count.

use std::convert::Infallible;

use futures_util::{FutureExt, stream};

use crate::model::digest::Parts;

/// `None` if it is malformed. Stops after `max_parts`. A file becomes its digest, one level below
/// its name: it is compared, but is no value for a key.
pub fn pairs(content_type: &str, body: &[u8], max_parts: usize) -> Option<Vec<(String, String)>> {
    let whole = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
    let mut multipart = multer::Multipart::new(whole, multer::parse_boundary(content_type).ok()?);
    let read = async {
        let mut pairs = Vec::new();
        while let Some(part) =
            multipart.next_field().await.ok()?.filter(|_| pairs.len() < max_parts)
        {
            let (name, file_name) =
                (part.name().unwrap_or_default().to_owned(), part.file_name().map(str::to_owned));
            let media_type = part.content_type().map(ToString::to_string).unwrap_or_default();
            let content = part.bytes().await.ok()?;
            pairs.push(match (str::from_utf8(&content), file_name) {
                (Ok(text), None) => (name, text.to_owned()),
                (_, file_name) => {
                    let digest = Parts::new("file")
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
    // All of the input is there, so nothing waits.
    read.now_or_never()?
}
