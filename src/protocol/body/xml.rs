//! Reads an XML body, so that keys and conditions can name its fields.
//!
//! A field's path starts at the root element, and has no namespace prefixes: `Order.Id`. An
//! attribute is `@name`, and a number picks one of several elements of the same name: `Order.Line.0`.
//!
//! Entities are off. A document with a DOCTYPE, or with any entity but the five that XML
//! predefines, is not read at all, so nothing is ever expanded or fetched.

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesDecl, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::document::{FieldError, Scalar, children, sole};
use super::field::{FieldPath, folded};
use super::json::Json;
use crate::model::limits::Limits;

/// The name under which an element that has attributes keeps its text. No element can have it.
const TEXT: &str = "#text";

/// An XML document, as an object whose one member is the root element.
#[derive(Clone, Debug)]
pub struct Xml(Json);

/// An element whose end tag has not been read yet.
#[derive(Default)]
struct OpenElement {
    name: Box<str>,
    members: Vec<(Box<str>, Json)>,
    text: String,
    /// Whether a child, a comment or an instruction lies inside the element.
    has_markup: bool,
}

impl OpenElement {
    fn of(tag: &BytesStart<'_>) -> Option<Self> {
        let mut members = Vec::new();
        // The reader's own check for repeated attributes takes quadratic time. A repeated one is
        // kept instead, and then has no single value.
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.ok()?;
            if attribute.key.as_namespace_binding().is_none() {
                let value = attribute.normalized_value(XmlVersion::Explicit1_0).ok()?;
                let name = format!("@{}", attribute.key.local_name().into_inner());
                members.push((name.into(), Json::Text(value.into())));
            }
        }
        Some(Self { name: tag.local_name().into_inner().into(), members, ..Self::default() })
    }

    /// Returns the element's name and value. Text that markup interrupts, as in `1<!-- -->00`, is
    /// read differently by different servers, so such an element has no plain value.
    fn close(mut self) -> (Box<str>, Json) {
        if self.members.is_empty() && !self.has_markup {
            return (self.name, Json::Text(self.text.into()));
        }
        if !self.has_markup {
            self.members.push((TEXT.into(), Json::Text(self.text.into())));
        } else if !self.text.trim().is_empty() {
            self.members.push((TEXT.into(), Json::List(vec![Json::Text(self.text.into())])));
        }
        self.members.sort_by(|a, b| a.0.cmp(&b.0));
        (self.name, Json::Object(self.members))
    }
}

impl Xml {
    /// Parses a document in UTF-8. Returns `None` if it is malformed, uses entities, or exceeds
    /// `limits.body_depth` or `limits.body_values`.
    pub fn parse(content: &[u8], limits: &Limits) -> Option<Self> {
        let text = str::from_utf8(content).ok()?;
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        // The first entry stands for the document itself.
        let mut open = vec![OpenElement::default()];
        let mut values_left = limits.body_values;
        loop {
            let current = open.last_mut()?;
            match reader.read_event().ok()? {
                Event::Start(tag) => {
                    current.has_markup = true;
                    let element = OpenElement::of(&tag)?;
                    values_left = values_left.checked_sub(1 + element.members.len())?;
                    if open.len() > limits.body_depth {
                        return None;
                    }
                    open.push(element);
                }
                Event::End(_) => {
                    let member = open.pop()?.close();
                    open.last_mut()?.members.push(member);
                }
                Event::Text(part) => current.text.push_str(&part.xml10_content()),
                Event::CData(part) => {
                    current.has_markup |= !current.text.trim().is_empty();
                    current.text.push_str(&part.xml10_content());
                }
                Event::GeneralRef(reference) => match reference.resolve_char_ref().ok()? {
                    Some(character) => current.text.push(character),
                    None => current.text.push_str(resolve_xml_entity(&reference)?),
                },
                Event::Comment(_) | Event::PI(_) => current.has_markup = true,
                Event::Decl(declaration) if is_readable(&declaration, text) => {}
                Event::Decl(_) | Event::DocType(_) | Event::Empty(_) => return None,
                Event::Eof => break,
            }
        }
        let document = open.pop().filter(|_| open.is_empty())?;
        let is_one_element = document.members.len() == 1 && document.text.trim().is_empty();
        is_one_element.then_some(Self(Json::Object(document.members)))
    }

    pub fn as_json(&self) -> &Json {
        &self.0
    }

    /// Returns the values at the first `depth` steps of `field`. Every element on the way there
    /// must be the only one of its name, or be picked by a number.
    fn descend(&self, field: &FieldPath, depth: usize) -> Result<Vec<&Json>, FieldError> {
        // A field under another root was written for another kind of body. It is unreadable here
        // and not merely missing, so that no condition on it is taken as decided.
        if children(&self.0, field.steps().next().unwrap_or_default()).is_empty() {
            return Err(FieldError::OpaqueBody);
        }
        field.steps().take(depth).try_fold(vec![&self.0], |found, step| {
            Ok(match step.parse::<usize>() {
                Ok(index) => found.get(index).copied().into_iter().collect(),
                Err(_) => children(sole(found.into_iter())?, step),
            })
        })
    }

    /// Returns every element or attribute at `field`.
    pub fn find(&self, field: &FieldPath) -> Result<Vec<&Json>, FieldError> {
        self.descend(field, usize::MAX)
    }

    /// Returns the text of the one element or attribute at `field`.
    pub fn scalar(&self, field: &FieldPath) -> Result<Scalar, FieldError> {
        let found = sole(self.find(field)?.into_iter())?;
        match children(found, TEXT).first().copied().unwrap_or(found) {
            Json::Text(text) => Scalar::text(text),
            _ => Err(FieldError::NotScalar),
        }
    }

    /// Whether the element that would hold the field exists.
    pub fn has_parent_of(&self, field: &FieldPath) -> bool {
        let names = field.steps().enumerate().filter(|(_, step)| step.parse::<usize>().is_err());
        let depth = names.last().map_or(0, |(depth, _)| depth);
        self.descend(field, depth).is_ok_and(|parents| parents.len() == 1)
    }

    /// Whether no element on the way to the field has a sibling whose name differs only in case.
    pub fn is_unambiguous(&self, field: &FieldPath) -> bool {
        field.steps().enumerate().all(|(depth, step)| {
            let is_variant = |name: &str| name != step && folded(name) == folded(step);
            self.descend(field, depth).into_iter().flatten().all(|parent| match parent {
                Json::Object(members) => !members.iter().any(|(name, _)| is_variant(name)),
                _ => true,
            })
        })
    }
}

/// Whether the text means the same in the encoding that it declares as it does in UTF-8.
fn is_readable(declaration: &BytesDecl<'_>, text: &str) -> bool {
    let Some(encoding) = declaration.encoding() else { return true };
    encoding.is_ok_and(|name| match name.to_ascii_lowercase().as_str() {
        "utf-8" | "utf8" => true,
        "us-ascii" | "iso-8859-1" | "windows-1252" => text.is_ascii(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(xml: &str, field: &str) -> Option<Result<String, FieldError>> {
        let xml = Xml::parse(xml.as_bytes(), &Limits::default())?;
        Some(xml.scalar(&FieldPath::parse(field).unwrap()).map(|value| value.as_str().into()))
    }

    #[test]
    fn a_field_has_a_value_only_if_every_server_would_read_the_same_one() {
        let order = r#"<?xml version="1.0"?><s:Order xmlns:s="u" n="7"><Id c="x">a&amp;&#98;</Id>
            <L><P>1</P></L><L><P><![CDATA[<2>]]></P></L><Sum>1<!-- -->00</Sum><E/></s:Order>"#;
        for (field, expected) in [
            ("Order.Id", Ok("a&b")),
            ("Order.Id.0", Ok("a&b")),
            ("Order.Id.@c", Ok("x")),
            ("Order.@n", Ok("7")),
            ("Order.L.1.P", Ok("<2>")),
            ("Order.L.P", Err(FieldError::Repeated)),
            ("Order.L.2.P", Err(FieldError::Missing)),
            ("Order.Sum", Err(FieldError::NotScalar)),
            ("Order.E", Err(FieldError::Empty)),
            ("Id", Err(FieldError::OpaqueBody)),
        ] {
            assert_eq!(value(order, field), Some(expected.map(String::from)), "{field}");
        }
    }

    #[test]
    fn entities_and_malformed_documents_are_not_read() {
        let deep = format!("{}{}", "<a>".repeat(65), "</a>".repeat(65));
        for xml in [
            r#"<!DOCTYPE a [<!ENTITY e SYSTEM "file:///etc/passwd">]><a>&e;</a>"#,
            "<a>&e;</a>",
            "<a b='&e;'/>",
            "<a>1</a><a>2</a>",
            "<a>1</b>",
            "<a>1",
            "<?xml version='1.0' encoding='UTF-7'?><a>+ADE-</a>",
            &deep,
        ] {
            assert_eq!(value(xml, "a"), None, "{xml}");
        }
    }
}
