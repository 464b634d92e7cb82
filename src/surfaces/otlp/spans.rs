//! Finding the tool calls in an `ExportTraceServiceRequest`.

use super::wire::{Field, Node, Tried};
use crate::model::ids::RunId;
use crate::model::report::{SpanId, ToolUse, Via};
use crate::model::text::clipped;
use crate::ops::agent::spans::{Rejected, Spans};
use crate::policy::access::masking::without_tokens;

const MAX_TOOL_SPANS: usize = 10_000;
const MAX_NAME_CHARS: usize = 250;
/// Of each list, the first that a span has counts.
const TOOL_NAMES: [&str; 5] =
    ["gen_ai.tool.name", "tool.name", "openinference.tool.name", "mcp.tool.name", "function.name"];
const PATH_NAMES: [&str; 5] = ["file_path", "notebook_path", "path", "filepath", "target"];
const RUN_NAMES: [&str; 1] = ["continuum.run_id"];

const RESOURCE_SPANS: Field = (1, "resourceSpans");
const RESOURCE: Field = (1, "resource");
const RESOURCE_ATTRIBUTES: Field = (1, "attributes");
const SCOPE_SPANS: Field = (2, "scopeSpans");
const SPANS: Field = (2, "spans");
const TRACE_ID: Field = (1, "traceId");
const SPAN_ID: Field = (2, "spanId");
const SPAN_ATTRIBUTES: Field = (9, "attributes");
const STATUS: Field = (15, "status");
const STATUS_CODE: Field = (3, "code");
const KEY: Field = (1, "key");
const VALUE: Field = (2, "value");
const STRING_VALUE: Field = (1, "stringValue");

pub fn of_tools(request: Node<'_>, rejected: &mut Rejected) -> Tried<Spans> {
    let (mut spans, mut count) = (Spans::new(), 0);
    request.each(RESOURCE_SPANS, &mut |of_resource| {
        let resource = of_resource.last(RESOURCE)?;
        let of_all =
            resource.map_or(Ok(None), |it| attribute(it, RESOURCE_ATTRIBUTES, &RUN_NAMES))?;
        of_resource.each(SCOPE_SPANS, &mut |of_scope| {
            of_scope.each(SPANS, &mut |span| {
                let Some(tool) = attribute(span, SPAN_ATTRIBUTES, &TOOL_NAMES)? else {
                    return Ok(());
                };
                let run = attribute(span, SPAN_ATTRIBUTES, &RUN_NAMES)?;
                let run =
                    run.as_ref().or(of_all.as_ref()).map(|run| run.parse::<RunId>()).transpose();
                count += 1;
                match (tool_use(span, &tool)?, run) {
                    _ if count > MAX_TOOL_SPANS => {
                        rejected.add(1, "one export can have 10,000 tool spans")
                    }
                    (Some(used), Ok(run)) => spans.entry(run).or_default().push(used),
                    (None, _) => {
                        rejected.add(1, "a tool span needs a trace id, a span id and a plain name")
                    }
                    (_, Err(why)) => rejected.add(1, &format!("continuum.run_id: {why}")),
                }
                Ok(())
            })
        })
    })?;
    Ok(spans)
}

fn tool_use(span: Node<'_>, tool: &str) -> Tried<Option<ToolUse>> {
    let (trace_id, span_id) =
        (span.last(TRACE_ID)?.and_then(Node::id), span.last(SPAN_ID)?.and_then(Node::id));
    let code = span.last(STATUS)?.map_or(Ok(None), |status| status.last(STATUS_CODE))?;
    // A URL's path or query may hold a secret.
    let path = attribute(span, SPAN_ATTRIBUTES, &PATH_NAMES)?
        .filter(|it| !it.contains("://") && !it.contains('?'));
    let (Some(trace_id), Some(span_id), Ok(tool)) =
        (trace_id, span_id, clipped(tool, MAX_NAME_CHARS).parse())
    else {
        return Ok(None);
    };
    Ok(Some(ToolUse {
        tool,
        via: Via::Otel,
        ok: !code.is_some_and(|code| code.is(2, "STATUS_CODE_ERROR")),
        path: path.and_then(|path| without_tokens(&path).parse().ok()),
        bytes: None,
        sha256: None,
        span: Some(SpanId { trace_id, span_id }),
    }))
}

/// The text of the first of `names` that has any.
fn attribute(owner: Node<'_>, attributes: Field, names: &[&str]) -> Tried<Option<String>> {
    let mut best: Option<(usize, String)> = None;
    owner.each(attributes, &mut |pair| {
        let key = pair.last(KEY)?.and_then(Node::text).unwrap_or_default();
        let rank = names.iter().position(|name| *name == key);
        if let Some(rank) = rank.filter(|rank| best.as_ref().is_none_or(|(best, _)| rank < best)) {
            let text = pair.last(VALUE)?.map_or(Ok(None), |value| value.last(STRING_VALUE))?;
            let text = text.and_then(Node::text).filter(|text| !text.trim().is_empty());
            best = text.map(|text| (rank, text)).or(best.take());
        }
        Ok(())
    })?;
    Ok(best.map(|(_, text)| text))
}
