//! Templates, which give an index its configuration at its first write.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::config::{ConfigError, DocMapping, IndexConfig, Retention, check_id, from_json, is_id_character, require};

/// The configuration of every new index whose id matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// Its name.
    pub template_id: String,
    /// Index ids, in which `*` stands for any run of characters.
    pub index_id_patterns: Vec<String>,
    /// Of the templates that match, the highest wins.
    pub priority: i32,
    /// The new index's columns.
    pub doc_mapping: DocMapping,
    /// When the new index's rows expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

impl Template {
    /// Reads and validates the body of a request for the template `path_id`.
    pub fn parse(path_id: &str, json: &[u8]) -> Result<Self, ConfigError> {
        let template: Template = from_json(json)?;
        check_id("a template id", path_id)?;
        require!(template.template_id == path_id, "template_id must be {path_id:?}, as in the path");
        require!(!template.index_id_patterns.is_empty(), "index_id_patterns needs a pattern, such as \"logs-*\"");
        for pattern in &template.index_id_patterns {
            require!(
                !pattern.is_empty() && pattern.chars().all(|character| character == '*' || is_id_character(character)),
                "the pattern {pattern:?} can match no index id: use a-z, 0-9, `_`, `.`, `-` and `*`"
            );
        }
        template.doc_mapping.check()?;
        template.doc_mapping.check_new_names(0)?;
        template.retention.iter().try_for_each(Retention::check)?;
        Ok(template)
    }

    /// What the best match gives `index_id`: the highest priority wins, then the smallest id.
    pub fn config_for<'a>(templates: impl IntoIterator<Item = &'a Template>, index_id: &str) -> Option<IndexConfig> {
        let best = templates
            .into_iter()
            .filter(|template| template.index_id_patterns.iter().any(|pattern| matches(pattern, index_id)))
            .min_by_key(|template| (Reverse(template.priority), &template.template_id))?;
        Some(IndexConfig {
            index_id: index_id.to_owned(),
            doc_mapping: best.doc_mapping.clone(),
            retention: best.retention.clone(),
            index_at_flush: None,
        })
    }
}

fn matches(pattern: &str, id: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == id };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = id.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}
