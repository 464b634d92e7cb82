//! Reads how a route or an allow lets a request out: `allow_private`, `set_headers`, `rate` and `capability`.

use http::HeaderName;

use super::Problem;
use super::read::Fields;
use super::tree::Node;
use crate::model::ids::{BadId, Capability};
use crate::model::mistake::Mistake;
use crate::model::rate::Rate;
use crate::policy::rules::matching::METHOD_OVERRIDES;
use crate::policy::rules::rule::EgressOptions;
use crate::policy::rules::secret::Secret;
use crate::protocol::headers::stops_here;

pub fn passage(fields: &Fields<'_>, allow_private: bool) -> Result<EgressOptions, Problem> {
    Ok(EgressOptions {
        allow_private: fields.or("allow_private", allow_private, Node::flag)?,
        set_headers: fields.or("set_headers", Vec::new(), set_headers)?,
        rate: fields.maybe("rate", |node| node.parsed(Rate::parse))?,
        capabilities: fields.or("capability", Vec::new(), |node| {
            let wrong =
                |why: BadId| Mistake::new(why.to_string(), "write it like \"network_access\"");
            let needed = Some(node.words(|word| Capability::read(word).map_err(wrong))?)
                .filter(|it| !it.is_empty());
            needed.ok_or_else(|| node.wrong("`capability` is empty", "name one, or leave it out"))
        })?,
    })
}

pub fn header_name(word: &str) -> Result<HeaderName, Mistake> {
    HeaderName::try_from(word).map_err(|_| {
        Mistake::new(format!("`{word}` is not a header name"), "write it like \"X-Request-Id\"")
    })
}

fn set_headers(node: &Node) -> Result<Vec<(HeaderName, Secret)>, Problem> {
    let mut headers: Vec<(HeaderName, Secret)> = Vec::new();
    for entry in node.entries("`set_headers`")? {
        let name =
            header_name(entry.name.trim()).map_err(|mistake| Problem { at: entry.at, mistake })?;
        let shapes_the_request = stops_here(name.as_str())
            || name == "host"
            || name.as_str().starts_with("content-")
            || METHOD_OVERRIDES.contains(&name.as_str());
        if shapes_the_request {
            let cause = format!(
                "a rule cannot set {name}, which says where a request goes or how it is read"
            );
            return Err(Problem::new(entry.at, cause, "remove it"));
        }
        if headers.iter().any(|(other, _)| *other == name) {
            return Err(Problem::new(entry.at, format!("{name} is set twice"), "keep one"));
        }
        headers.push((name, entry.node.parsed(Secret::parse)?));
    }
    Ok(headers)
}
