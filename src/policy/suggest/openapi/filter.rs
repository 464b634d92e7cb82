//! Selects operations by `--tag` and `--path`.

use std::collections::BTreeSet;

use super::document::excerpt;
use super::error::OpenApiError;
use super::paths::RulePath;
use crate::model::text::{closest, fold_case};

/// How many tags an error lists when none is similar to the one that was asked for.
const MAX_LISTED_TAGS: usize = 20;

/// The operations to draft rules for. An operation needs one of the tags and one of the paths, but
/// an empty list asks for nothing.
#[derive(Default)]
pub struct Filter {
    pub tags: Vec<String>,
    /// Each path selects itself and everything below it.
    pub paths: Vec<String>,
}

/// What a filter can see of an operation.
pub struct Labels<'d> {
    pub tags: Vec<&'d str>,
    /// The path as the document writes it.
    pub template: &'d str,
    /// The server's base path, which `--path` may include or leave out.
    pub base_path: String,
}

impl Filter {
    /// Returns whether each operation is selected. A tag or a path that matches no operation is an
    /// error, because a misspelt one would otherwise go unnoticed beside a correct one.
    pub fn select(&self, operations: &[Labels<'_>]) -> Result<Vec<bool>, OpenApiError> {
        let by_tag = self.select_by_tag(operations)?;
        let by_path = self.select_by_path(operations)?;
        let selected = Vec::from_iter(by_tag.into_iter().zip(by_path).map(|(a, b)| a && b));
        if !selected.contains(&true) {
            return Err(OpenApiError::NothingSelected);
        }
        Ok(selected)
    }

    fn select_by_tag(&self, operations: &[Labels<'_>]) -> Result<Vec<bool>, OpenApiError> {
        let known: BTreeSet<&str> =
            operations.iter().flat_map(|labels| labels.tags.iter().copied()).collect();
        let spellings_of = |tag: &str| {
            let folded = fold_case(tag.trim());
            Vec::from_iter(known.iter().copied().filter(|known| fold_case(known.trim()) == folded))
        };
        let mut wanted = BTreeSet::new();
        for value in &self.tags {
            // A value is a list, as in `--tag issues,pulls`, unless a tag has that very name.
            let is_one_tag = !spellings_of(value).is_empty();
            for tag in value.split(|c| c == ',' && !is_one_tag) {
                let spellings = spellings_of(tag);
                if spellings.is_empty() {
                    return Err(unknown_tag(tag, &known));
                }
                wanted.extend(spellings);
            }
        }
        let is_wanted = |labels: &Labels<'_>| labels.tags.iter().any(|tag| wanted.contains(tag));
        Ok(operations.iter().map(|labels| self.tags.is_empty() || is_wanted(labels)).collect())
    }

    fn select_by_path(&self, operations: &[Labels<'_>]) -> Result<Vec<bool>, OpenApiError> {
        let mut selected = vec![self.paths.is_empty(); operations.len()];
        for path in &self.paths {
            let start = RulePath::lenient(path);
            let mut is_known = false;
            for (labels, is_selected) in operations.iter().zip(&mut selected) {
                if labels.is_below(&start) {
                    *is_selected = true;
                    is_known = true;
                }
            }
            if !is_known {
                let templates = || operations.iter().map(|labels| labels.template);
                let example = closest(path, templates()).or(templates().next()).unwrap_or("/");
                let example = excerpt(example);
                return Err(OpenApiError::UnknownPath { path: path.clone(), example });
            }
        }
        Ok(selected)
    }
}

impl Labels<'_> {
    fn is_below(&self, start: &RulePath) -> bool {
        let with_base = format!("{}/{}", self.base_path, self.template);
        [self.template, &with_base].iter().any(|path| RulePath::lenient(path).starts_with(start))
    }
}

fn unknown_tag(tag: &str, known: &BTreeSet<&str>) -> OpenApiError {
    let similar = match closest(tag, known.iter().copied()) {
        Some(meant) => vec![excerpt(meant)],
        None => known.iter().take(MAX_LISTED_TAGS).map(|tag| excerpt(tag)).collect(),
    };
    OpenApiError::UnknownTag { tag: tag.into(), similar }
}
