//! The ingest port's paths.

use std::borrow::Cow;

use formats::ingest::otlp::Signal;
use percent_encoding::percent_decode_str;

/// Elasticsearch's routes are served under this as well as at the root.
const ELASTIC_PREFIX: &str = "/api/v1/_elastic";

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Ready,
    Metrics,
    DebugMetrics,
    Export(Signal),
    Stream,
    Info,
    ClusterHealth,
    Bulk,
    Document,
    /// One of Elasticsearch's ways to read.
    Search,
    /// Any other path that an Elasticsearch client would send.
    OtherElastic,
    Unknown,
}

/// A route, and the names in its path.
#[derive(Debug, PartialEq, Eq)]
pub struct Path<'a> {
    pub route: Route,
    pub index: Option<Cow<'a, str>>,
    pub id: Option<Cow<'a, str>>,
}

impl<'a> Path<'a> {
    pub fn of(path: &'a str) -> Self {
        let prefixed = path.strip_prefix(ELASTIC_PREFIX).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let parts: Vec<_> = prefixed.unwrap_or(path).split('/').filter(|part| !part.is_empty()).collect();
        let (mut index, mut id) = (None, None);
        let route = match (prefixed, &parts[..]) {
            (None, ["healthz"]) => Route::Health,
            (None, ["readyz"]) => Route::Ready,
            (None, ["metrics"]) => Route::Metrics,
            (None, ["debug", "metrics"]) => Route::DebugMetrics,
            (None, ["v1", "logs"]) => Route::Export(Signal::Logs),
            (None, ["v1", "traces"]) => Route::Export(Signal::Traces),
            (None, ["api", "v1", "stream"]) => Route::Stream,
            (_, []) => Route::Info,
            (_, ["_cluster", "health"]) => Route::ClusterHealth,
            (_, ["_bulk"]) => Route::Bulk,
            (_, ["_cat", ..] | ["_search", "scroll", ..]) => Route::Search,
            (_, [read] | [_, read]) if ["_search", "_msearch", "_field_caps"].contains(read) => Route::Search,
            (_, [name, "_bulk"]) => {
                index = Some(*name);
                Route::Bulk
            }
            // `events` is the mapping type that rsyslog posts to unless it is told otherwise.
            (_, [name, "_doc" | "events"] | [name, "_doc" | "_create", _]) => {
                (index, id) = (Some(*name), parts.get(2).copied());
                Route::Document
            }
            (None, parts) if !parts.iter().any(|part| part.starts_with('_')) => Route::Unknown,
            _ => Route::OtherElastic,
        };
        let decode = |name: &'a str| percent_decode_str(name).decode_utf8_lossy();
        Path { route, index: index.map(decode), id: id.map(decode) }
    }
}

impl Route {
    /// The `route` label of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Route::Export(Signal::Logs) => "/v1/logs",
            Route::Export(Signal::Traces) => "/v1/traces",
            Route::Bulk => "/_bulk",
            Route::Document => "/_doc",
            Route::Stream => "/api/v1/stream",
            _ => "other",
        }
    }

    /// The methods that it takes, as `Allow` lists them, or None if the answer is the same for all.
    pub fn methods(self) -> Option<&'static str> {
        match self {
            Route::Health | Route::Ready | Route::Metrics | Route::Info | Route::ClusterHealth => Some("GET, HEAD"),
            Route::Stream | Route::DebugMetrics => Some("GET"),
            Route::Export(_) => Some("POST"),
            Route::Bulk | Route::Document => Some("POST, PUT"),
            Route::Search | Route::OtherElastic | Route::Unknown => None,
        }
    }

    /// Whether its clients expect Elasticsearch's header and errors.
    pub fn is_elastic(self) -> bool {
        use Route::*;
        matches!(self, Info | ClusterHealth | Bulk | Document | Search | OtherElastic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elasticsearch_routes_exist_at_the_root_and_under_their_prefix() {
        let cases = [
            ("/", Route::Info, None, None),
            ("/_bulk/", Route::Bulk, None, None),
            ("/a%2Eb/_bulk", Route::Bulk, Some("a.b"), None),
            ("/metrics/_doc", Route::Document, Some("metrics"), None),
            ("/syslog/events", Route::Document, Some("syslog"), None),
            ("/logs/_create/a%2F1", Route::Document, Some("logs"), Some("a/1")),
            ("/a,b/_msearch", Route::Search, None, None),
            ("/_search/scroll/abc", Route::Search, None, None),
            ("/_cat", Route::Search, None, None),
            ("/_license", Route::OtherElastic, None, None),
        ];
        for (path, route, index, id) in cases {
            let expected = Path { route, index: index.map(Into::into), id: id.map(Into::into) };
            assert_eq!(Path::of(path), expected);
            assert_eq!(Path::of(&format!("{ELASTIC_PREFIX}{path}")), expected);
        }
        let routes = [ELASTIC_PREFIX, "/api/v1/_elastic/v1/logs", "/v1/metrics"].map(|path| Path::of(path).route);
        assert_eq!(routes, [Route::Info, Route::OtherElastic, Route::Unknown]);
    }
}
