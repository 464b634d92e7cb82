//! Reads a document's operations into the facts that their rules are made from.

use http::Method;
use serde_json::Value;

use super::document::{Document, excerpt, items};
use super::error::{Excess, Omission, OpenApiError, ServerError};
use super::filter::{Filter, Labels};
use super::limits::{MAX_NAME_BYTES, MAX_OPERATIONS};
use super::parameters::{Parameters, login_headers};
use super::paths::RulePath;
use super::schemas;
use super::servers::{BaseUrl, Server, Servers};

const METHODS: [(&str, Method); 8] = [
    ("get", Method::GET),
    ("head", Method::HEAD),
    ("options", Method::OPTIONS),
    ("post", Method::POST),
    ("put", Method::PUT),
    ("patch", Method::PATCH),
    ("delete", Method::DELETE),
    ("trace", Method::TRACE),
];

/// What was read from one document. Its texts come from the document and are not yet escaped.
pub struct Api {
    pub title: String,
    /// The operations for which a rule can be written, including those that were not selected.
    pub operations: Vec<Operation>,
    /// The selected operations for which no rule can be written.
    pub omitted: Vec<Omitted>,
    /// The document's server, if it has a base path and `--server` has none.
    pub replaced_server: Option<BaseUrl>,
}

/// One method on one path.
pub struct Operation {
    pub method: Method,
    /// The path as the document writes it.
    pub template: String,
    pub server: Server,
    pub path: RulePath,
    pub is_selected: bool,
    /// The `operationId`. Like the summary, it is empty if the document gives none.
    pub id: String,
    pub summary: String,
    pub is_deprecated: bool,
    /// This is read only for a selected write.
    pub write: Option<WriteDetails>,
}

/// What a route needs to know about its operation.
pub struct WriteDetails {
    pub parameters: Parameters,
    pub body_fields: Vec<String>,
    /// A template for `external_id`.
    pub receipt: Option<String>,
}

/// An operation or a path that gets no rule.
pub struct Omitted {
    /// The method, if it is known, and the path.
    pub name: String,
    pub reason: Omission,
}

/// An operation as it stands in the document.
struct Entry<'d> {
    method: Method,
    template: &'d str,
    operation: &'d Value,
    path_parameters: &'d Value,
    has_own_server: bool,
    server: Result<Server, ServerError>,
}

impl Api {
    /// Reads a document from decoded text. `server` is the value of `--server`.
    pub fn read(
        text: &str,
        server: Option<&BaseUrl>,
        filter: &Filter,
    ) -> Result<Self, OpenApiError> {
        let document = Document::parse(text)?;
        let servers = Servers::new(&document.root["servers"], server);
        let mut api = Self {
            title: text_of(&document.root["info"]["title"]),
            operations: Vec::new(),
            omitted: Vec::new(),
            replaced_server: servers.with_dropped_base_path().cloned(),
        };
        let entries = list_entries(&document, &servers, &mut api.omitted)?;
        if entries.is_empty() {
            return if api.omitted.is_empty() { Err(OpenApiError::NoOperations) } else { Ok(api) };
        }
        let selected = filter.select(&Vec::from_iter(entries.iter().map(Entry::labels)))?;
        let login_headers = login_headers(&document);
        for (entry, is_selected) in entries.iter().zip(selected) {
            match entry.read(is_selected) {
                Ok(mut operation) => {
                    if is_selected && !operation.method.is_safe() {
                        operation.write = Some(entry.write_details(&document, &login_headers));
                    }
                    api.operations.push(operation);
                }
                Err(_) if !is_selected => {}
                Err(Omission::Server(error)) if needs_server_flag(entry, &error) => {
                    return Err(error.into());
                }
                Err(reason) => {
                    let name = format!("{} {}", entry.method, excerpt(entry.template));
                    api.omitted.push(Omitted { name, reason });
                }
            }
        }
        Ok(api)
    }
}

/// Whether `--server` would tell where the operation is served.
fn needs_server_flag(entry: &Entry<'_>, error: &ServerError) -> bool {
    !entry.has_own_server || matches!(error, ServerError::Relative(_))
}

/// Lists the operations in the document's order, and adds each unreadable path to `omitted`.
fn list_entries<'d>(
    document: &'d Document,
    servers: &Servers,
    omitted: &mut Vec<Omitted>,
) -> Result<Vec<Entry<'d>>, Excess> {
    let paths = document.root["paths"].as_object().into_iter().flatten();
    let mut entries = Vec::new();
    for (template, item) in paths.filter(|(template, _)| !template.starts_with("x-")) {
        match document.reference_chain(item) {
            Some(chain) if chain.iter().all(|item| item.is_object()) => {
                entries.extend(entries_of_path(template, &chain, servers));
            }
            Some(_) => {
                omitted.push(Omitted { name: excerpt(template), reason: Omission::Malformed })
            }
            None => omitted.push(Omitted { name: excerpt(template), reason: Omission::Reference }),
        }
        if entries.len() + omitted.len() > MAX_OPERATIONS {
            return Err(Excess::Operations);
        }
    }
    Ok(entries)
}

/// Lists the operations of one path. `chain` is the path's item and those that its `$ref` leads to,
/// since an item may have fields beside its `$ref`.
fn entries_of_path<'d>(
    template: &'d str,
    chain: &[&'d Value],
    servers: &Servers,
) -> Vec<Entry<'d>> {
    let field = |name: &str| chain.iter().find_map(|item| item.get(name));
    let entries = METHODS.into_iter().filter_map(|(name, method)| {
        let operation = field(name).or_else(|| field(method.as_str()))?;
        let lists = [operation.get("servers"), field("servers")];
        let own_servers = lists.into_iter().flatten().find(|list| items(list).next().is_some());
        Some(Entry {
            method,
            template,
            operation,
            path_parameters: field("parameters").unwrap_or(&Value::Null),
            has_own_server: own_servers.is_some(),
            server: own_servers.map_or_else(|| servers.main(), |list| servers.own(list)),
        })
    });
    entries.collect()
}

impl<'d> Entry<'d> {
    fn labels(&self) -> Labels<'d> {
        let tags = items(&self.operation["tags"]).filter_map(Value::as_str);
        Labels {
            tags: tags.filter(|tag| tag.len() <= MAX_NAME_BYTES).collect(),
            template: self.template,
            base_path: self.server.iter().map(|server| server.base.path.as_str()).collect(),
        }
    }

    /// Reads everything but the [`WriteDetails`].
    fn read(&self, is_selected: bool) -> Result<Operation, Omission> {
        if self.method == Method::TRACE {
            return Err(Omission::Trace);
        }
        if !self.operation.is_object() {
            return Err(Omission::Malformed);
        }
        // The specification has no `$ref` here, but documents that are split into files use it.
        if self.operation.get("$ref").is_some() {
            return Err(Omission::Reference);
        }
        let server = self.server.clone()?;
        Ok(Operation {
            method: self.method.clone(),
            path: RulePath::from_template(&server.base.path, self.template)?,
            template: self.template.into(),
            server,
            is_selected,
            id: text_of(&self.operation["operationId"]),
            summary: text_of(&self.operation["summary"]),
            is_deprecated: self.operation["deprecated"] == true,
            write: None,
        })
    }

    fn write_details(&self, document: &Document, login_headers: &[String]) -> WriteDetails {
        let lists = [&self.operation["parameters"], self.path_parameters];
        WriteDetails {
            parameters: Parameters::read(document, lists, login_headers),
            body_fields: schemas::request_fields(document, self.operation),
            receipt: schemas::receipt(document, self.operation),
        }
    }
}

impl Operation {
    /// Returns the method and the document's path, as in `POST /charges`.
    pub fn name(&self) -> String {
        format!("{} {}", self.method, excerpt(&self.template))
    }

    /// Whether both operations have the same method on the same host.
    pub fn shares_method_and_origin(&self, other: &Self) -> bool {
        self.method == other.method && self.server.base.origin == other.server.base.origin
    }
}

fn text_of(value: &Value) -> String {
    excerpt(value.as_str().unwrap_or_default())
}
