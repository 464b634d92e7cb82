//! Finds the tool calls in an `ExportTraceServiceRequest`.
//!
//! A request is a list of resources, each with a list of scopes, each with a list of spans. A span
//! is a tool call if one of its attributes names a tool.

use super::wire::{ProtoField, WireResult, WireValue};
use crate::model::ids::RunId;
use crate::model::report::{SpanId, ToolUse, ToolUseSource};
use crate::model::text::clipped;
use crate::ops::agent::spans::{RejectedSpans, SpansByRun};
use crate::policy::access::masking::without_tokens;

const MAX_TOOL_SPANS: usize = 10_000;
const MAX_NAME_CHARS: usize = 250;
/// The attributes in which different instrumentations put a tool's name, in order of preference.
const TOOL_NAMES: [&str; 5] =
    ["gen_ai.tool.name", "tool.name", "openinference.tool.name", "mcp.tool.name", "function.name"];
/// The attributes that may hold the path of the file that a tool worked on, in order of preference.
const PATH_NAMES: [&str; 5] = ["file_path", "notebook_path", "path", "filepath", "target"];
/// The attribute that names the run. A span's own value overrides that of its resource.
const RUN_NAMES: [&str; 1] = ["continuum.run_id"];

// These numbers and names come from OpenTelemetry's .proto files.
const RESOURCE_SPANS: ProtoField = ProtoField::new(1, "resourceSpans");
const RESOURCE: ProtoField = ProtoField::new(1, "resource");
const RESOURCE_ATTRIBUTES: ProtoField = ProtoField::new(1, "attributes");
const SCOPE_SPANS: ProtoField = ProtoField::new(2, "scopeSpans");
const SPANS: ProtoField = ProtoField::new(2, "spans");
const TRACE_ID: ProtoField = ProtoField::new(1, "traceId");
const SPAN_ID: ProtoField = ProtoField::new(2, "spanId");
const SPAN_ATTRIBUTES: ProtoField = ProtoField::new(9, "attributes");
const STATUS: ProtoField = ProtoField::new(15, "status");
const STATUS_CODE: ProtoField = ProtoField::new(3, "code");
const KEY: ProtoField = ProtoField::new(1, "key");
const VALUE: ProtoField = ProtoField::new(2, "value");
const STRING_VALUE: ProtoField = ProtoField::new(1, "stringValue");

/// Returns a request's tool calls, grouped by the run that they name.
///
/// A tool span that cannot be logged is counted in `rejected`. Only a malformed request is an error.
pub fn find_tool_spans(
    request: WireValue<'_>,
    rejected: &mut RejectedSpans,
) -> WireResult<SpansByRun> {
    let mut collector = SpanCollector { spans: SpansByRun::new(), tool_spans_seen: 0, rejected };
    request.for_each(RESOURCE_SPANS, &mut |resource_spans| {
        let resource_run = match resource_spans.get(RESOURCE)? {
            Some(resource) => attribute(resource, RESOURCE_ATTRIBUTES, &RUN_NAMES)?,
            None => None,
        };
        resource_spans.for_each(SCOPE_SPANS, &mut |scope_spans| {
            scope_spans.for_each(SPANS, &mut |span| collector.add(span, resource_run.as_deref()))
        })
    })?;
    Ok(collector.spans)
}

struct SpanCollector<'a> {
    spans: SpansByRun,
    tool_spans_seen: usize,
    rejected: &'a mut RejectedSpans,
}

impl SpanCollector<'_> {
    /// Keeps or rejects a tool span, and ignores any other span.
    fn add(&mut self, span: WireValue<'_>, resource_run: Option<&str>) -> WireResult<()> {
        let Some(tool) = attribute(span, SPAN_ATTRIBUTES, &TOOL_NAMES)? else {
            return Ok(());
        };
        let span_run = attribute(span, SPAN_ATTRIBUTES, &RUN_NAMES)?;
        let tool_use = read_tool_use(span, &tool)?;
        self.tool_spans_seen += 1;
        if self.tool_spans_seen > MAX_TOOL_SPANS {
            self.rejected.add(1, "one export can have 10,000 tool spans");
            return Ok(());
        }
        let Some(tool_use) = tool_use else {
            self.rejected.add(1, "a tool span needs a trace id, a span id and a plain name");
            return Ok(());
        };
        match span_run.as_deref().or(resource_run).map(str::parse::<RunId>).transpose() {
            Ok(run) => self.spans.entry(run).or_default().push(tool_use),
            Err(why) => self.rejected.add(1, &format!("continuum.run_id: {why}")),
        }
        Ok(())
    }
}

/// Returns what is logged of a tool span, or `None` if its ids or its tool's name are not valid.
fn read_tool_use(span: WireValue<'_>, tool: &str) -> WireResult<Option<ToolUse>> {
    let trace_id = span.get(TRACE_ID)?.and_then(WireValue::id);
    let span_id = span.get(SPAN_ID)?.and_then(WireValue::id);
    let code = span.get_nested(STATUS, STATUS_CODE)?;
    // A URL is not kept as a path, because its path or query may hold a secret.
    let path = attribute(span, SPAN_ATTRIBUTES, &PATH_NAMES)?
        .filter(|path| !path.contains("://") && !path.contains('?'));
    let tool = clipped(tool, MAX_NAME_CHARS).parse();
    let (Some(trace_id), Some(span_id), Ok(tool)) = (trace_id, span_id, tool) else {
        return Ok(None);
    };
    Ok(Some(ToolUse {
        tool,
        via: ToolUseSource::Otel,
        ok: !code.is_some_and(|code| code.is_variant(2, "STATUS_CODE_ERROR")),
        path: path.and_then(|path| without_tokens(&path).parse().ok()),
        bytes: None,
        sha256: None,
        span: Some(SpanId { trace_id, span_id }),
    }))
}

/// Searches the field `attributes` of a span or a resource, and returns the value of the earliest
/// of `names` that has one. A value that is blank, or is not a string, does not count.
fn attribute(
    owner: WireValue<'_>,
    attributes: ProtoField,
    names: &[&str],
) -> WireResult<Option<String>> {
    // The best value so far, with the index of its name in `names`.
    let mut best: Option<(usize, String)> = None;
    owner.for_each(attributes, &mut |pair| {
        let key = pair.get(KEY)?.and_then(WireValue::text).unwrap_or_default();
        if let Some(rank) = names.iter().position(|name| *name == key)
            && best.as_ref().is_none_or(|(best_rank, _)| rank < *best_rank)
            && let Some(text) = pair.get_nested(VALUE, STRING_VALUE)?.and_then(WireValue::text)
            && !text.trim().is_empty()
        {
            best = Some((rank, text));
        }
        Ok(())
    })?;
    Ok(best.map(|(_, text)| text))
}
